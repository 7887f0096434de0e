#include "harness/suite/suite.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>

#include "harness/compare/compare.hpp"
#include "harness/suite/expectations.hpp"
#include "harness/suite/log/logged_run.hpp"
#include "reports/reports.hpp"

namespace ranksan::suite {
namespace {

using On = Placement::On;

// A scenario is small, and one that stalls by mistake should not hold up the rest for five minutes.
constexpr double kStallTimeout = 120;

bool held(const reports::VariantResult& variant) {
  return std::ranges::all_of(variant.expectations, &reports::Expectation::held);
}

bool ends_in_hang(const findings::Kind* kind) {
  return kind == &checks::kUnevenBatches || kind == &checks::kCollectiveMismatch ||
         kind == &checks::kCollectiveStalled || kind == &checks::kRankStalled;
}

// Each variant has a reference of its own, since the two may be placed on different hardware.
findings::RunResult run_compared(const Manifest& manifest, const os::Command& command,
                                 const std::filesystem::path& folder, const supervisor::WatchOptions& watch) {
  os::Command reference = command;
  reference.arguments = manifest.reference;
  compare::Options options{watch};
  options.watch.ranks = manifest.reference_ranks;
  const auto failure = compare::record_reference(reference, folder, options);
  if (failure) reports::write_files(*failure, folder);
  return failure ? *failure : compare::compare_job(command, folder, folder, {watch});
}

class Runner {
 public:
  Runner(const std::vector<Manifest>& scenarios, std::filesystem::path out, GpuChoice choice, reports::Console& console)
      : out_(std::move(out)), choice_(choice), console_(console), pytorch_(install::default_pytorch()) {
    if (choice != GpuChoice::kVirtual && pytorch_.has_cuda() && std::ranges::any_of(scenarios, &Manifest::gpus))
      real_ = usable_gpus(gpus::find_real_gpus(), pytorch_);
  }

  bool interrupted() const { return interrupted_; }

  /// `position` is as in "[2/5]".
  reports::ScenarioResult run(const Manifest& manifest, const std::string& position) {
    reports::ScenarioResult scenario{manifest.name, manifest.summary, manifest.source};
    for (const bool is_bug : {true, false}) {
      if (interrupted_) break;
      const Placement placement = place(manifest, is_bug, choice_, real_, pytorch_);
      if (placement.on == On::kNothing) {
        // A bug that was missed on the GPUs at hand is a failure, whether or not its fix can run there.
        if (is_bug) scenario.skipped = placement.reason;
        if (!is_bug && held(*scenario.bug))
          scenario.skipped = "the bug held, but the fix did not run: " + placement.reason;
        return scenario;
      }
      console_.progress(fmt::format("{} {}: {}", position, manifest.name, is_bug ? "bug" : "fix"));
      auto& variant = is_bug ? scenario.bug : scenario.fixed;
      variant = run_variant(manifest, is_bug, placement);
      interrupted_ = supervisor::was_interrupted(variant->run);
    }
    if (interrupted_) return {manifest.name, manifest.summary, manifest.source, false, "the suite was interrupted"};
    scenario.passed = held(*scenario.bug) && held(*scenario.fixed);
    return scenario;
  }

 private:
  os::Command command_for(const Manifest& manifest, bool is_bug, const Placement& placement) const {
    os::Command command{.arguments = (is_bug ? manifest.bug : manifest.fixed).command,
                        .directory = install::scenario_folder(pytorch_, manifest.folder)};
    install::use_pytorch(pytorch_, command);
    os::Environment& environment = command.environment;
    if (placement.on == On::kRealGpus) {
      std::vector<std::string> uuids;
      for (int index = 0; index < placement.gpus; ++index) uuids.push_back(real_.gpus[index].uuid);
      environment.set("CUDA_VISIBLE_DEVICES", fmt::to_string(fmt::join(uuids, ",")));
    } else if (placement.on == On::kSharedGpu) {
      environment.set("RANKSAN_SHARED_ORDINALS", std::to_string(placement.gpus));
    } else if (placement.on == On::kCpu && manifest.gpus_optional) {
      environment.set("CUDA_VISIBLE_DEVICES", "");
    }
    // CUDA loads a kernel at its first launch, and may wait for the GPU to do so. Behind a hung collective that
    // would stop the host there, and not at the sync that the manifest names.
    if (placement.is_real() && is_bug && ends_in_hang(manifest.kind))
      environment.set_default("CUDA_MODULE_LOADING", "EAGER");
    return command;
  }

  reports::VariantResult run_variant(const Manifest& manifest, bool is_bug, const Placement& placement) const {
    const os::Command command = command_for(manifest, is_bug, placement);
    supervisor::WatchOptions options{.ranks = manifest.ranks,
                                     .virtual_gpus = placement.on == On::kVirtualGpus ? placement.gpus : 0,
                                     .share_gpu = placement.on == On::kSharedGpu,
                                     .stall_timeout = kStallTimeout};
    if (manifest.kind == &checks::kStreamRace) options.check_races = true;
    options.stream_seed = manifest.stream_seed;
    if (is_bug && manifest.stall_timeout) options.stall_timeout = *manifest.stall_timeout;

    reports::VariantResult result{.folder = manifest.name + (is_bug ? "/bug" : "/fixed"),
                                  .why_virtual = placement.reason};
    if (is_bug) result.expected = manifest.kind;
    const trace::Nanos began = trace::now();
    result.run = manifest.reference.empty() ? run_logged(command, out_ / result.folder, options)
                                            : run_compared(manifest, command, out_ / result.folder, options);
    result.seconds = static_cast<double>(trace::now() - began) / trace::kSecond;
    std::ifstream output(out_ / result.folder / kOutputLog);
    result.expectations = is_bug ? expect_bug(manifest, result.run) : expect_fixed(manifest, result.run, output);
    // What it ran on is read from its trace, and need not be what it was given.
    if (placement.is_real() && choice_ == GpuChoice::kReal) {
      result.expectations.push_back({"It runs on real GPUs", reports::describe(result.run.hardware),
                                     result.run.hardware.gpus == findings::Hardware::Gpus::kReal});
    }
    return result;
  }

  std::filesystem::path out_;
  GpuChoice choice_;
  reports::Console& console_;
  install::PyTorch pytorch_;
  gpus::RealGpus real_;
  bool interrupted_ = false;
};

}  // namespace

reports::SuiteResult run_suite(const std::vector<Manifest>& scenarios, const std::filesystem::path& out,
                               reports::Console& console, GpuChoice choice) {
  Runner runner(scenarios, out, choice, console);
  reports::SuiteResult suite;
  bool any_failed = false, any_held = false, any_held_on_gpus = false;
  for (const Manifest& manifest : scenarios) {
    const auto& scenario = suite.scenarios.emplace_back(
        runner.run(manifest, fmt::format("[{}/{}]", suite.scenarios.size() + 1, scenarios.size())));
    console.scenario(scenario);
    any_failed |= !scenario.passed && scenario.skipped.empty();
    any_held |= scenario.passed;
    any_held_on_gpus |= scenario.passed && manifest.gpus > 0;
  }
  if (runner.interrupted()) {
    suite.gaps.emplace_back("the suite was interrupted");
  } else if (!any_failed && !any_held) {
    suite.gaps.emplace_back("every scenario was skipped");
  } else if (!any_failed && !any_held_on_gpus && choice == GpuChoice::kReal &&
             std::ranges::any_of(scenarios, &Manifest::gpus)) {
    // Otherwise a runner that has lost its GPU would pass on its CPU scenarios.
    suite.gaps.emplace_back("every scenario that needs a real GPU was skipped");
  }
  using findings::Verdict;
  suite.verdict = any_failed ? Verdict::kFaulty : suite.gaps.empty() ? Verdict::kClean : Verdict::kInconclusive;
  return suite;
}

}  // namespace ranksan::suite
