#pragma once

#include "harness/checks/waits.hpp"

namespace ranksan::checks {

/// Drops the ranks that nothing in the set holds up, or (for `awaited_only`) that hold nobody up, until none is left
/// to drop.
void keep_deadlocked(Waits& waits, bool awaited_only);

}  // namespace ranksan::checks
