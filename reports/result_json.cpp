// result.json. Programs read it: keys may be added, but none may change its meaning or go.
#include <algorithm>
#include <cmath>
#include <span>

#include "harness/trace/secrets/secrets.hpp"
#include "reports/formats.hpp"
#include "reports/json.hpp"
#include "reports/reports.hpp"
#include "reports/sides.hpp"
#include "reports/test_index.hpp"
#include "reports/wording.hpp"

namespace ranksan::reports {
namespace {

constexpr int kFormat = 1;

double to_milliseconds(double seconds) { return std::round(seconds * 1000) / 1000; }

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json finding_json(const findings::Finding& finding) {
  Json locations = Json::array();
  for (const findings::Side& side : finding.sides) {
    if (side.frame.line <= 0 || side.ranks.empty()) continue;
    if (locations.size() == findings::Finding::kMostSides) break;
    locations.push_back({{"rank", side.ranks.front()},
                         {"file", side.frame.file},
                         {"line", side.frame.line},
                         {"function", side.frame.function},
                         {"action", action_of(side)},
                         {"ranks", side.ranks}});
  }
  Json json = {{"kind", finding.kind->name}, {"severity", findings::name(finding.severity())},
               {"message", finding.message}, {"help", finding.help},
               {"notes", finding.notes},     {"ranks", finding.ranks},
               {"locations", locations}};
  for (const auto& [key, value] : finding.keys) json[key] = std::visit([](const auto& it) { return Json(it); }, value);
  return json;
}

const char* gpus_name(const Hardware& hardware) {
  static constexpr std::array kGpus = {"none", "virtual", "real", "unknown"};
  return kGpus.at(static_cast<std::size_t>(hardware.gpus));
}

Json hardware_json(const Hardware& hardware) {
  return {{"gpus", gpus_name(hardware)},
          {"count", hardware.count},
          {"model", text_or_null(hardware.model)},
          {"shared", hardware.shared},
          {"description", describe(hardware)}};
}

Json job_json(const trace::Job& job) {
  const std::optional<double> duration = seconds(job);
  std::size_t kernels = 0;
  for (const trace::Process& process : job.processes) kernels += process.kernels.size();
  return {{"command", trace::without_secrets(job.launch.command)},
          {"directory", text_or_null(job.launch.directory)},
          {"world_size", rank_count(job)},
          {"kernels", kernels},
          {"ended", job.end ? Json(job.end->how) : Json()},
          {"exit_status", or_null(exit_status(job))},
          {"seconds", duration ? Json(to_milliseconds(*duration)) : Json()}};
}

Json coverage_json(const findings::Coverage& coverage) {
  return {{"kind", coverage.kind->name},
          {"checked", coverage.is_checked()},
          {"status", name(coverage.status)},
          {"detail", coverage.detail}};
}

Json comparison_json(const findings::Comparison& comparison) {
  const auto steps = std::span(comparison.steps).first(comparison.conclusive_to);
  float closest = 0;
  for (const findings::Comparison::Step& step : steps) {
    for (const float error : step.errors) closest = step.conclusive ? std::fmax(closest, error) : closest;
  }
  return {{"reference", comparison.reference},
          {"conclusive_to", comparison.conclusive_to},
          {"largest_error", closest},
          {"tolerances", array_of(steps, [](const auto& it) { return it.conclusive ? Json(it.tolerance) : Json(); })},
          {"losses", comparison.losses},
          {"reference_losses", comparison.reference_losses},
          {"notes", comparison.notes}};
}

Json expectation_json(const Expectation& expectation) {
  return {{"expected", expectation.says}, {"observed", expectation.observed}, {"held", expectation.held}};
}

Json variant_json(const std::optional<VariantResult>& variant) {
  if (!variant) return nullptr;
  return {{"verdict", name(variant->run.verdict)},
          {"findings", array_of(variant->run.findings, finding_json)},
          {"expectations", array_of(variant->expectations, expectation_json)},
          {"hardware", hardware_json(variant->run.hardware)},
          {"why_virtual", text_or_null(variant->why_virtual)},
          {"folder", variant->folder},
          {"seconds", to_milliseconds(variant->seconds)}};
}

Json gpus_json(const ScenarioResult& scenario) {
  if (!scenario.bug) return nullptr;
  const Hardware& hardware = scenario.bug->run.hardware;
  return scenario.fixed && scenario.fixed->run.hardware.gpus != hardware.gpus ? "mixed" : gpus_name(hardware);
}

Json scenario_json(const ScenarioResult& scenario) {
  return {{"name", scenario.name},
          {"passed", scenario.passed},
          {"skipped", text_or_null(scenario.skipped)},
          {"gpus", gpus_json(scenario)},
          {"summary", scenario.summary},
          {"source", text_or_null(scenario.source)},
          {"bug", variant_json(scenario.bug)},
          {"fixed", variant_json(scenario.fixed)}};
}

}  // namespace

Json result_header(Verdict verdict) {
  return {{"format", kFormat}, {"generator", "RankSan"}, {"version", RANKSAN_VERSION}, {"verdict", name(verdict)}};
}

std::string to_json(const findings::Finding& finding) { return dump(finding_json(finding)); }

std::string result_json(const RunResult& run) {
  Json result = result_header(run.verdict);
  result["findings"] = array_of(run.findings, finding_json);
  result["suppressed"] = array_of(run.suppressed, finding_json);
  result["gaps"] = run.gaps;
  result["notes"] = run.job->notices;
  result["strict"] = run.strict;
  result["hardware"] = hardware_json(run.hardware);
  result["job"] = job_json(*run.job);
  result["coverage"] = array_of(run.coverage, coverage_json);
  result["measures"] = run.measures;
  if (run.comparison) result["comparison"] = comparison_json(*run.comparison);
  return dump(result, kIndent) + '\n';
}

std::string result_json(const SuiteResult& suite) {
  Json result = result_header(suite.verdict);
  result["findings"] = array_of(unexpected_findings(suite), [](const UnexpectedFinding& unexpected) {
    Json finding = finding_json(unexpected.finding);
    finding["scenario"] = unexpected.scenario.name;
    finding["variant"] = unexpected.variant.name;
    return finding;
  });
  result["gaps"] = suite.gaps;
  result["scenarios"] = array_of(suite.scenarios, scenario_json);
  return dump(result, kIndent) + '\n';
}

}  // namespace ranksan::reports
