#include "harness/suite/pytest/outcome.hpp"

#include <algorithm>

#include "harness/checks/judge.hpp"
#include "reports/text.hpp"
#include "reports/wording.hpp"

namespace ranksan::suite {
namespace {

using findings::Finding;

bool has(const std::vector<std::string>& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

// The test gets such an error itself, and may have asked for it.
bool is_raised(const Finding& finding) {
  const std::string_view kind = finding.kind->name;
  return !finding.hangs && (kind == "rank-died" || kind == "job-failed" || kind == "rendezvous-failed");
}

}  // namespace

Outcome outcome_of(const Test& test, const findings::RunResult* result) {
  try {
    for (const std::string& name : test.expected) findings::kind_named(name, checks::all_kinds());
    for (const std::string& name : test.allowed) {
      if (name != Test::kInconclusive) findings::kind_named(name, checks::all_kinds());
    }
  } catch (const std::invalid_argument& error) {
    return {{"in the ranksan marker: " + reports::printable(error.what())}};
  }
  Outcome outcome;
  const std::vector<Finding> none;
  const std::vector<Finding>& found = result != nullptr ? result->findings : none;
  for (const std::string& name : test.expected) {
    if (std::ranges::none_of(found, [&](const Finding& it) { return it.kind->name == name; }))
      outcome.failures.push_back("RankSan did not find the expected " + name);
  }
  for (const Finding& finding : found) {
    if (has(test.expected, finding.kind->name)) {
      outcome.excused |= finding.kind->stops_job || finding.stopped_job;
    } else if (!has(test.allowed, finding.kind->name) && !is_raised(finding) &&
               (result->strict || finding.hangs || finding.severity() == findings::Severity::kError)) {
      outcome.failures.push_back(reports::label(finding) + ": " + reports::printable(finding.message));
    }
  }
  if (result != nullptr && test.passed && outcome.failures.empty() && !has(test.allowed, Test::kInconclusive) &&
      result->verdict == findings::Verdict::kInconclusive && !result->gaps.empty()) {
    outcome.failures.push_back("RankSan could not check the job: " + reports::printable(result->gaps.front()));
  }
  return outcome;
}

}  // namespace ranksan::suite
