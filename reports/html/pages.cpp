// The page of a run and the page of a suite.
#include <fmt/format.h>

#include "reports/formats.hpp"
#include "reports/html/data.hpp"
#include "reports/html/page.hpp"
#include "reports/reports.hpp"
#include "reports/wording.hpp"

namespace ranksan::reports {
namespace {

constexpr std::size_t kFindingsBytes = 1'500'000;
constexpr std::size_t kMostFindingsOnPage = 100;
constexpr std::size_t kMostFindingsOfVariant = 3;
constexpr std::size_t kLongestText = 200'000;

/// The root cause is always whole. Later findings lose their stacks, and then their place, as the room runs out.
Json findings_data(const std::vector<findings::Finding>& findings, const std::string& directory, std::size_t room) {
  Json array = Json::array();
  std::size_t used = 0;
  for (const findings::Finding& finding : first_of(findings, kMostFindingsOnPage)) {
    if (used > room) break;
    array.push_back(finding_data(finding, directory, used < room / 2 ? Detail::kFull : Detail::kBrief));
    used += dump(array.back()).size();
  }
  return array;
}

Json coverage_data(const RunResult& run) {
  return array_of(run.coverage, [&](const findings::Coverage& coverage) {
    const auto count = [&](const auto& findings) {
      return std::ranges::count(findings, coverage.kind, &findings::Finding::kind);
    };
    const bool any_error = std::ranges::any_of(run.findings, [&](const findings::Finding& finding) {
      return finding.kind == coverage.kind && finding.severity() == findings::Severity::kError;
    });
    return Json{{"kind", coverage.kind->name},
                {"severity", findings::name(any_error ? findings::Severity::kError : findings::Severity::kWarning)},
                {"meaning", coverage.kind->meaning},
                {"checked", coverage.is_checked()},
                {"status", name(coverage.status)},
                {"found", count(run.findings)},
                {"suppressed", count(run.suppressed)},
                {"detail", shown(coverage.detail)}};
  });
}

Json outline_data(const RunResult& run) {
  return {{"verdict", name(run.verdict)},
          {"tally", tally(run)},
          {"findingCount", run.findings.size()},
          {"hardware", shown(describe(run.hardware))},
          {"virtual", run.hardware.gpus == Hardware::Gpus::kVirtual},
          {"ranks", rank_count(*run.job)},
          {"gaps", shown(run.gaps)}};
}

Json run_data(const RunResult& run) {
  const trace::Job& job = *run.job;
  Json data = outline_data(run);
  data["strict"] = run.strict;
  data["command"] = shown(command_line(job));
  data["end"] = describe_end(job);
  data["seconds"] = or_null(seconds(job));
  data["torch"] = job.processes.empty() ? "" : shown(job.processes.back().start.torch_version);
  data["notices"] = shown(job.notices);
  data["findings"] = findings_data(run.findings, job.launch.directory, kFindingsBytes);
  data["suppressed"] = findings_data(run.suppressed, job.launch.directory, kFindingsBytes / 4);
  data["coverage"] = coverage_data(run);
  data["measures"] = array_of(run.measures, [](const auto& measure) {
    return Json::array({shown(measure.first), std::to_string(measure.second)});
  });
  data["comparison"] = run.comparison ? comparison_data(*run.comparison) : Json();
  data["timeline"] = timeline_data(run);
  return data;
}

Json variant_data(const std::optional<VariantResult>& variant) {
  if (!variant) return nullptr;
  const RunResult& run = variant->run;
  Json data = outline_data(run);
  data["folder"] = variant->folder;
  data["seconds"] = variant->seconds;
  data["findings"] = array_of(first_of(run.findings, kMostFindingsOfVariant), [&](const findings::Finding& finding) {
    return finding_data(finding, run.job->launch.directory, Detail::kBrief);
  });
  data["expectations"] = array_of(variant->expectations, [](const Expectation& each) {
    return Json{{"says", shown(each.says)}, {"observed", shown(each.observed)}, {"held", each.held}};
  });
  return data;
}

Json scenario_data(const ScenarioResult& scenario) {
  return {{"name", shown(scenario.name)},         {"summary", shown(scenario.summary)},
          {"source", shown(scenario.source)},     {"outcome", outcome(scenario)},
          {"skipped", shown(scenario.skipped)},   {"hardware", shown(hardware_used(scenario))},
          {"seconds", seconds(scenario)},         {"bug", variant_data(scenario.bug)},
          {"fixed", variant_data(scenario.fixed)}};
}

}  // namespace

std::string report_html(const RunResult& run) {
  const std::string headline = run.findings.empty() ? tally(run) : label(run.findings.front());
  return render({.view = "run",
                 .title = fmt::format("{}: {}", name(run.verdict), headline),
                 .data = dump(run_data(run)),
                 .text = clip(full_text(run), kLongestText)});
}

std::string report_html(const SuiteResult& suite) {
  const Json data = {{"verdict", name(suite.verdict)},
                     {"tally", tally(suite)},
                     {"gaps", shown(suite.gaps)},
                     {"notes", shown(substitutions(suite))},
                     {"scenarios", array_of(suite.scenarios, scenario_data)}};
  return render({.view = "suite", .title = tally(suite), .data = dump(data), .text = full_text(suite)});
}

}  // namespace ranksan::reports
