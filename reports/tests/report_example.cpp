// report_example OUT NAME [ARGUMENT]: reports a made-up result as `ranksan` would report a real one.
#include <unistd.h>

#include <iostream>

#include "reports/reports.hpp"
#include "reports/test_index.hpp"
#include "reports/tests/examples.hpp"

namespace {

using namespace ranksan::reports;

void report(const RunResult& run, const std::filesystem::path& out) {
  check_replaceable(out);
  Console console(STDOUT_FILENO);
  console.progress("2 ranks, step 12");
  for (const auto& finding : run.findings) console.finding(finding);
  write_files(run, out);
  console.summary(run, out);
  publish_to_ci(run);
}

void report(const SuiteResult& suite, const std::filesystem::path& out) {
  check_replaceable(out);
  Console console(STDOUT_FILENO);
  for (const ScenarioResult& scenario : suite.scenarios) console.scenario(scenario);
  write_files(suite, out);
  console.summary(suite, out);
  publish_to_ci(suite);
}

void report_tests(const std::string& name, const std::filesystem::path& out) {
  Json entries = Json::array();
  for (const bool failed : {false, true}) {
    const RunResult run = failed ? examples::run_with_text(name) : examples::clean_run();
    const std::filesystem::path folder = failed ? "tests/failed" : "tests/passed";
    write_files(run, out / folder);
    entries.push_back(index_entry(failed ? name : "test_sound", folder, failed, run));
  }
  std::cout << write_index(entries, out) << '\n';
}

RunResult run_named(const std::string& name, const std::string& argument) {
  const int number = argument.empty() ? 2 : std::atoi(argument.c_str());
  if (name == "clean") return examples::clean_run();
  if (name == "inconclusive") return examples::inconclusive_run();
  if (name == "straggler") return examples::clean_run({.ranks = number, .slow_rank = 1});
  if (name == "long") return examples::clean_run({.ranks = 8, .steps = number});
  if (name == "all-kinds") return examples::run_with_all_kinds(number);
  if (name == "text") return examples::run_with_text(argument);
  if (name == "strict" || name == "suppressed") {
    RunResult run = examples::faulty_run(&ranksan::checks::kStreamMismatch);
    run.strict = name == "strict";
    if (run.strict) run.verdict = Verdict::kFaulty;
    if (!run.strict) run.suppressed.swap(run.findings);
    return run;
  }
  return examples::faulty_run(&ranksan::findings::kind_named(name, ranksan::checks::all_kinds()), number);
}

}  // namespace

int main(int count, char** words) try {
  if (count < 3) throw std::invalid_argument("usage: report_example OUT NAME [ARGUMENT]");
  const std::string name = words[2];
  const std::string argument = count > 3 ? words[3] : "";
  if (name == "suite") {
    report(argument.empty() ? examples::mixed_suite() : examples::suite_with_text(argument), words[1]);
  } else if (name == "one-gpu-suite") {
    report(examples::one_gpu_suite(), words[1]);
  } else if (name == "tests") {
    report_tests(argument, words[1]);
  } else {
    report(run_named(name, argument), words[1]);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
