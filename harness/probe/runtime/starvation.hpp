// How long the process's busy threads have been ready to run and had no core.
#pragma once

#include "harness/trace/format/activity.hpp"

namespace ranksan::probe {

/// For one background thread to call often. It takes at most a thousandth of that thread's time.
void measure_starvation();
/// As last measured.
trace::Nanos starvation();

}  // namespace ranksan::probe
