#include "harness/suite/suite.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "harness/suite/expectations.hpp"
#include "harness/suite/logged_run.hpp"
#include "harness/supervisor/installation.hpp"

namespace ranksan::suite {
namespace {

// A scenario is small, and one that stalls by mistake should not hold up the rest for five minutes.
constexpr double kStallTimeout = 120;

reports::VariantResult run_variant(const Manifest& manifest, bool is_bug, const std::filesystem::path& out) {
  supervisor::Command command{.arguments = (is_bug ? manifest.bug : manifest.fixed).command,
                              .directory = manifest.folder};
  // So that `python` and `torchrun` have the PyTorch that the probe fits.
  command.environment.prepend("PATH", supervisor::own_python().parent_path());
  supervisor::WatchOptions options{
      .ranks = manifest.ranks, .virtual_gpus = manifest.gpus, .stall_timeout = kStallTimeout};
  if (is_bug && manifest.stall_timeout) options.stall_timeout = *manifest.stall_timeout;

  reports::VariantResult result{.folder = manifest.name + (is_bug ? "/bug" : "/fixed")};
  if (is_bug) result.expected = manifest.kind;
  const trace::Nanos began = trace::now();
  result.run = run_logged(command, out / result.folder, options);
  result.seconds = static_cast<double>(trace::now() - began) / trace::kSecond;
  std::ifstream output(out / result.folder / kOutputLog);
  result.expectations = is_bug ? expect_bug(manifest, result.run) : expect_fixed(manifest, result.run, output);
  return result;
}

bool held(const reports::VariantResult& variant) {
  return std::ranges::all_of(variant.expectations, &reports::Expectation::held);
}

}  // namespace

reports::SuiteResult run_suite(const std::vector<Manifest>& scenarios, const std::filesystem::path& out,
                               reports::Console& console) {
  reports::SuiteResult suite{checks::Verdict::kClean};
  bool interrupted = false;
  for (const Manifest& manifest : scenarios) {
    reports::ScenarioResult scenario{manifest.name, manifest.summary, manifest.source};
    for (const bool is_bug : {true, false}) {
      if (interrupted) break;
      console.progress(fmt::format("[{}/{}] {}: {}", suite.scenarios.size() + 1, scenarios.size(), manifest.name,
                                   is_bug ? "bug" : "fix"));
      auto& variant = is_bug ? scenario.bug : scenario.fixed;
      variant = run_variant(manifest, is_bug, out);
      interrupted = supervisor::was_interrupted(variant->run);
    }
    if (interrupted) {
      scenario = {manifest.name, manifest.summary, manifest.source, false, "the suite was interrupted"};
      if (suite.verdict == checks::Verdict::kClean) suite.verdict = checks::Verdict::kInconclusive;
    } else {
      scenario.passed = held(*scenario.bug) && held(*scenario.fixed);
      if (!scenario.passed) suite.verdict = checks::Verdict::kFaulty;
    }
    console.scenario(scenario);
    suite.scenarios.push_back(std::move(scenario));
  }
  return suite;
}

}  // namespace ranksan::suite
