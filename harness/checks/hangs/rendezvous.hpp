// A group that cannot form. Its processes may disagree on which world they are in, so this is judged over the job.
#pragma once

#include <optional>
#include <set>

#include "harness/checks/hangs/stuck_world.hpp"
#include "harness/model/stalls.hpp"

namespace ranksan::checks {

struct FailedRendezvous {
  Finding finding;
  std::set<const Process*> processes;  ///< Whatever else stops their worlds follows from it.
  std::optional<StuckWorld> stuck;

  bool concerns(const trace::RankTable& world) const {
    return std::ranges::any_of(world.ranks, [&](const Process* it) { return processes.contains(it); });
  }
};

/// Only what is proved, and so does not have to wait for a timeout.
std::optional<FailedRendezvous> find_failed_rendezvous(const trace::Job& job,
                                                       const std::vector<trace::RankTable>& worlds);

/// Takes the finding for a stall, and says so if it is the group that does not form.
Finding trace_to_rendezvous(const World& world, const Stall& stall, Finding symptom);

}  // namespace ranksan::checks
