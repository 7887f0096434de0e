// Runs every check over a job's traces. The same call serves a live job and a saved one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/checks/finding.hpp"
#include "harness/trace/job.hpp"

namespace ranksan::checks {

/// Ranks that wait, though not yet for long enough to be a finding.
struct Waiting {
  trace::Nanos duration = 0;
  Finding draft;          ///< What the finding would say.
  std::vector<int> pids;  ///< Of the ranks that are worth a look from outside.
};

struct Judgement {
  std::vector<Finding> findings;  ///< Root cause first.
  std::optional<Waiting> waiting;
};

Judgement judge(const trace::Job& job);

/// What a finished job's traces can and cannot show.
struct Evidence {
  std::vector<std::string> gaps;
  Measures measures;  ///< Of its last world.
  std::vector<Coverage> coverage;
};

Evidence weigh_evidence(const trace::Job& job);

}  // namespace ranksan::checks
