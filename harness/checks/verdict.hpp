#pragma once

#include "harness/checks/result.hpp"
#include "harness/checks/suppressions.hpp"

namespace ranksan::checks {

struct Policy {
  bool strict = false;
  Suppressions suppressions;
};

/// Weighs the findings against what the traces can show. A job that failed, or of which evidence
/// is missing, is never clean.
RunResult conclude(std::shared_ptr<const trace::Job> job, std::vector<Finding> findings, const Policy& policy);

}  // namespace ranksan::checks
