// When a GPU comes to a collective. The host may have issued it long before.
#pragma once

#include "harness/trace/format/activity.hpp"

namespace ranksan::probe {

/// Call before the collective is handed to NCCL. Only some of a step's are timed, the same on every rank.
void time_arrival(const trace::Activity& collective);

}  // namespace ranksan::probe
