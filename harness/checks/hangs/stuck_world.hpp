// Proves that nothing can happen in a world before a timeout of the job's own runs out. Only then may the time until
// that be skipped, since the job does the same either way.
#pragma once

#include <optional>
#include <vector>

#include "harness/checks/sides.hpp"

namespace ranksan::checks {

struct StuckWorld {
  struct Waiter {
    const Process* process = nullptr;
    std::uint64_t collective = 0;
    Nanos delay = 0;  ///< How much later than the first its timeout runs out.
  };
  std::vector<Waiter> waiters;
  /// Their timeouts were brought forward long ago, and had no effect. If there are any, `waiters` is empty.
  std::vector<const Process*> unmoved;
};

std::optional<StuckWorld> prove_stuck(const World& world);

/// For a world that is known never to form, whichever ranks it lacks. Empty until its ranks have been idle for long.
std::optional<StuckWorld> give_up_forming(const World& world);

/// Whether a rank that waits, or that has been made to time out, has been idle for the stall timeout.
bool has_overdue_rank(const World& world);

}  // namespace ranksan::checks
