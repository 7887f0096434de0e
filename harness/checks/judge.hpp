// Runs every check over a job's traces. The same call serves a live job and a saved one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/checks/finding.hpp"
#include "harness/trace/job.hpp"

namespace ranksan::checks {

/// Ranks that wait, and for whom.
struct Waiting {
  trace::Nanos duration = 0;
  Finding draft;                                ///< What the finding would say.
  std::vector<const trace::Process*> suspects;  ///< The ranks that are worth a look from outside.
  bool overdue = false;                         ///< It is a finding too.
};

struct Judgement {
  std::vector<Finding> findings;  ///< Root cause first.
  std::optional<Waiting> waiting;
};

Judgement judge(const trace::Job& job);

}  // namespace ranksan::checks
