// What a job's result means for the test that ran it.
#pragma once

#include <string>
#include <vector>

#include "harness/findings/result.hpp"

namespace ranksan::suite {

struct Test {
  static constexpr const char* kInconclusive = "inconclusive";

  bool passed = true;  ///< By its own assertions.
  std::vector<std::string> expected;
  std::vector<std::string> allowed;  ///< Kinds, or kInconclusive.
};

struct Outcome {
  std::vector<std::string> failures;  ///< Why RankSan fails the test, a line each.
  bool excused = false;               ///< Its own failure is what an expected finding does to a job.
};

/// `result` is null if the test started no job.
Outcome outcome_of(const Test& test, const findings::RunResult* result);

}  // namespace ranksan::suite
