// A bisect's result.json, to which keys may only be added, and the data of its page.
#include "reports/files.hpp"

#include <array>
#include <cmath>

#include "reports/bisect/formats.hpp"
#include "reports/html/data.hpp"
#include "reports/html/page.hpp"
#include "reports/reports.hpp"

namespace ranksan::reports {
namespace {

using Form = BisectResult::Form;

constexpr int kBisectFormat = 1;
constexpr std::size_t kMostShownCandidates = 200;
constexpr std::size_t kMostShownPartings = 8;
constexpr std::size_t kLongestCommand = 100'000;
constexpr std::array kForms = {"commits", "values", "options"};
constexpr std::array kEnds = {"found", "range", "out-of-runs", "interrupted", "ends-unconfirmed"};

double thousandths(double value) { return std::floor(value * 1000 + 1e-9) / 1000; }

Json rate_json(const BisectResult::Rate& rate) { return {{"failed", rate.failed}, {"runs", rate.runs}}; }

Json side_json(const Parting::Call& side) {
  const bool placed = side.frame.line > 0;
  return {{"action", side.action},
          {"file", placed ? Json(side.frame.file) : Json()},
          {"line", placed ? Json(side.frame.line) : Json()},
          {"function", placed ? Json(side.frame.function) : Json()}};
}

Json parting_json(const Parting& parting) {
  return {{"ranks", parting.good.ranks},
          {"agreed", parting.agreed},
          {"good", side_json(parting.good)},
          {"bad", side_json(parting.bad)}};
}

void add_diff(Json& json, const RunDiff& diff) {
  json["partings"] = array_of(diff.partings, parting_json);
  json["gaps"] = diff.gaps;
  json["notes"] = diff.notes;
}

Json trial_json(const BisectTrial& trial, const BisectResult& result) {
  Json json = {{"number", trial.number}};
  if (result.form != Form::kOptions) json["candidate"] = trial.id;
  for (std::size_t i = 0; i < result.options.size(); ++i) {
    const BisectOption& option = result.options[i];
    json["options"][option.name] = (trial.point >> i & 1) != 0 ? option.bad : option.good;
  }
  json["outcome"] = trial.outcome;
  json["detail"] = trial.detail;
  json["folder"] = trial.folder;
  json["seconds"] = thousandths(trial.seconds);
  return json;
}

Json call_data(const Parting::Call& call, const std::string& directory) {
  return location_data(call.ranks, false, call.action, call.frame, directory);
}

Json diff_data(const RunDiff& diff) {
  const auto parting_data = [&](const Parting& parting) {
    return Json{{"agreed", parting.agreed},
                {"good", call_data(parting.good, diff.good_directory)},
                {"bad", call_data(parting.bad, diff.bad_directory)}};
  };
  return {{"headline", diff_headline(diff)},
          {"partings", array_of(first_of(diff.partings, kMostShownPartings), parting_data)},
          {"gaps", shown(diff.gaps)},
          {"notes", shown(diff.notes)}};
}

Json trial_data(const BisectTrial& trial, const BisectResult& result) {
  std::vector<bool> changed;
  for (std::size_t i = 0; i < result.options.size(); ++i) changed.push_back((trial.point >> i & 1) != 0);
  return {{"number", trial.number},
          {"point", trial.point},
          {"changed", changed},
          {"label", shown(trial.label)},
          {"outcome", trial.outcome},
          {"detail", shown(trial.detail)},
          {"folder", trial.folder},
          {"built", trial.built},
          {"ran", trial.ran},
          {"seconds", trial.seconds},
          {"left", trial.left},
          {"firstLeft", trial.first_left},
          {"lastLeft", trial.last_left},
          {"confidence", percent(trial.confidence)}};
}

Json page_data(const BisectResult& result) {
  const auto option_data = [&](const BisectOption& option) {
    const bool needed = result.found() && std::ranges::count(result.needed, option.name, &BisectOption::name) > 0;
    return Json{
        {"name", shown(option.name)}, {"good", shown(option.good)}, {"bad", shown(option.bad)}, {"needed", needed}};
  };
  return {{"form", kForms.at(static_cast<std::size_t>(result.form))},
          {"end", kEnds.at(static_cast<std::size_t>(result.end))},
          {"headline", shown(result.headline)},
          {"notes", shown(result.notes)},
          {"confidence", percent(result.confidence)},
          {"badEnd", result.bad_end},
          {"options", array_of(result.options, option_data)},
          {"candidateCount", result.candidates.size()},
          {"candidates", array_of(first_of(result.candidates, kMostShownCandidates),
                                  [](const auto& candidate) { return shown(candidate.label); })},
          {"trials", array_of(result.trials, [&](const BisectTrial& trial) { return trial_data(trial, result); })},
          {"finding",
           result.findings.empty() ? Json() : finding_data(result.findings.front(), result.directory, Detail::kFull)},
          {"diff", result.diff ? diff_data(*result.diff) : Json()},
          {"goodTrial", result.good_trial},
          {"badTrial", result.bad_trial},
          {"reproduce", shown(result.shown_reproduce, kLongestCommand)}};
}

}  // namespace

std::string diff_json(const RunDiff& diff) {
  Json json = {{"format", kBisectFormat}};
  add_diff(json, diff);
  return dump(json, kIndent) + '\n';
}

std::string result_json(const BisectResult& result) {
  Json json = {{"format", kBisectFormat},
               {"generator", "RankSan"},
               {"version", RANKSAN_VERSION},
               {"verdict", name(result.verdict())},
               {"ended", kEnds.at(static_cast<std::size_t>(result.end))},
               {"message", result.headline},
               {"runs", result.trials.size()},
               {"confidence", thousandths(result.confidence)}};
  if (result.form == Form::kOptions) {
    Json& needed = json[result.found() ? "needed" : "smallest_failing"] = Json::object();
    for (const BisectOption& option : result.needed) needed[option.name] = option.bad;
  } else if (result.found()) {
    json["culprit"] = result.candidates.front().id;
  } else {
    json["range"] = array_of(result.candidates, [](const auto& candidate) { return candidate.id; });
  }
  json["rates"] = nullptr;
  if (const auto& rates = result.rates) {
    json["rates"] = {{"with_cause", rate_json(rates->with_cause)}, {"without_cause", rate_json(rates->without_cause)}};
  }
  json["findings"] = array_of(result.findings, [](const auto& finding) { return Json::parse(to_json(finding)); });
  json["diff"] = nullptr;
  if (result.diff) {
    json["diff"] = {{"good_trial", result.good_trial}, {"bad_trial", result.bad_trial}};
    add_diff(json["diff"], *result.diff);
  }
  json["reproduce"] = result.shown_reproduce.empty() ? Json() : Json(result.shown_reproduce);
  json["notes"] = result.notes;
  json["trials"] = array_of(result.trials, [&](const BisectTrial& trial) { return trial_json(trial, result); });
  return dump(json, kIndent) + '\n';
}

std::string report_html(const BisectResult& result) {
  std::string text;
  for (const BisectTrial& trial : result.trials) text += trial_text(trial, result.form);
  return render({.view = "bisect",
                 .title = result.headline,
                 .data = dump(page_data(result)),
                 .text = text + '\n' + summary_text(result, result.shown_reproduce, {})});
}

void write_files(const BisectResult& result, const std::filesystem::path& out) {
  remove_files(out);
  write_file(out, kResultFile, result_json(result));
  write_file(out, kPageFile, report_html(result));
}

}  // namespace ranksan::reports
