// What each back end does when a collective's timeout runs out.
#pragma once

#include <string>

#include "harness/probe/c10d/groups.hpp"

namespace ranksan::probe {

/// Does that now, under hold_off_expiry(). `collective` is as pending_collective() gives it. Where it has no timeout,
/// nothing happens.
void time_out(const trace::Activity& collective, Group& group, const std::string& message);

/// From now on a timeout aborts only the communicators of this process, but not of its children.
void survive_timeouts();

}  // namespace ranksan::probe
