// The probe's own use of the CUDA runtime. It opens no context and never makes the job wait for a GPU.
#pragma once

#include <functional>

struct CUevent_st;

#include "harness/probe/runtime/thread_scope.hpp"

namespace ranksan::probe {

/// Records a GPU's UUID and name, once. Not for use in a CUPTI callback, where CUDA must not be called.
void record_gpu(int device);
/// The same, later and on another thread.
void record_gpu_soon(int device);

/// Calls `then` on a background thread once the event has happened. `then` must keep the event alive.
void when_reached(int device, CUevent_st* event, std::function<void(bool failed)> then);
/// Gives what is outstanding a moment to be recorded. For a process that is about to end.
void settle_gpu_events();

/// While one of these lives, the thread's CUDA calls are the probe's own and are not traced.
using OwnCudaCalls = ThreadScope<struct OwnCudaCallsTag>;

}  // namespace ranksan::probe
