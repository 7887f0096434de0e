// Contexts, streams, stream waits and host syncs, as CUPTI reports them.
#pragma once

#include "harness/probe/runtime/thread_scope.hpp"

namespace ranksan::probe {

/// Does nothing where there is no GPU, or another tool has CUPTI.
void subscribe_to_cupti();
/// For a process that has become a rank: records whether it has CUPTI, and starts --trace-kernels.
void announce_cupti();
/// Leaves CUPTI to a tool of the job's, for good.
void release_cupti();

/// While one of these lives, a stream that the thread makes wait is a collective's own.
using InsideCollective = ThreadScope<struct InsideCollectiveTag>;

}  // namespace ranksan::probe
