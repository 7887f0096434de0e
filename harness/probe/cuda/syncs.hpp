// The times at which the host waits for a GPU. A hang is a sync that never returns, so each is recorded as it begins.
#pragma once

#include "harness/probe/training/steps.hpp"

namespace ranksan::probe {

/// `extent` is trace::kWholeGpu or trace::kOneStream. Zero if it is no sync of the job's.
SpanId begin_sync(std::uint64_t extent);

/// For a process that lacks CUPTI: records the syncs that PyTorch's own libraries make.
void record_syncs_without_cupti();
/// Redirects libtorch's calls of a function of the CUDA runtime.
void replace_runtime_call(const char* function, void* replacement);

}  // namespace ranksan::probe
