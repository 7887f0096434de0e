// The outcome of a command: all that a report is made from.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/finding.hpp"
#include "harness/trace/job.hpp"

namespace ranksan::reports {

enum class Verdict { kClean, kFaulty, kInconclusive };

struct Hardware {
  enum class Gpus { kNone, kVirtual, kReal };
  Gpus gpus = Gpus::kNone;
  int count = 0;
  std::string model;  ///< Of real GPUs.
};

/// One watched job.
struct RunResult {
  Verdict verdict = Verdict::kInconclusive;
  std::vector<checks::Finding> findings;  ///< Root cause first.
  std::vector<checks::Finding> suppressed;
  std::vector<std::string> gaps;  ///< Why the job cannot be called clean.
  std::vector<checks::Coverage> coverage;
  checks::Measures measures;
  Hardware hardware;
  bool strict = false;  ///< Warnings count as errors.
  /// Never null. Holds the command, the notices, how the job ended and with what status, and the timeline.
  std::shared_ptr<const trace::Job> job;
};

/// One thing that a scenario's manifest asks for.
struct Expectation {
  std::string says;
  std::string observed;
  bool held = false;
};

struct VariantResult {
  RunResult run;
  std::vector<Expectation> expectations;
  std::string folder;  ///< Relative to the suite's. Holds the run's own report.html, and output.log.
  double seconds = 0;
  std::optional<checks::Kind> expected;  ///< The finding that the manifest asks of this variant, if any.
};

struct ScenarioResult {
  std::string name;
  std::string summary;
  std::string source;  ///< The public report's address, or empty.
  bool passed = false;
  std::string skipped;  ///< Why it did not run, if so. A skipped scenario has no variants and has not passed.
  std::optional<VariantResult> bug;
  std::optional<VariantResult> fixed;
};

struct SuiteResult {
  Verdict verdict = Verdict::kInconclusive;  ///< Clean if every scenario held.
  std::vector<ScenarioResult> scenarios;
};

}  // namespace ranksan::reports
