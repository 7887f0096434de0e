#pragma once

#include "harness/trace/activity.hpp"

namespace c10d {
class Work;
}

namespace ranksan::probe {

/// Records that the call has returned, and later that the GPU has finished. `work` is null for a blocking collective.
void watch_nccl(const trace::Activity& collective, const c10d::Work* work);

}  // namespace ranksan::probe
