// The CUDA runtime's calls that order work, copy memory or allocate it.
#pragma once

#include <cuda_runtime_api.h>
#include <cupti.h>

#include <span>

#include "harness/probe/runtime/thread_scope.hpp"

namespace ranksan::probe::race {

std::span<const CUpti_CallbackId> runtime_calls();
/// Once an event is destroyed, another thread may get its handle for a new one.
constexpr bool is_taken_on_entry(CUpti_CallbackId call) {
  return call == CUPTI_RUNTIME_TRACE_CBID_cudaEventDestroy_v3020;
}
/// For such a call, or one that has returned cudaSuccess, with CUPTI's parameters. `device` is the calling thread's.
void on_runtime_call(CUpti_CallbackId call, const void* parameters, int device) noexcept;

/// While one of these lives, the thread's queries are an allocator's. They tell it that one block is free, and whether
/// they succeed is a matter of timing, so the job cannot rely on them for anything else.
using InsideAllocator = ThreadScope<struct InsideAllocatorTag>;

/// Where another tool has CUPTI, this takes the calls from libtorch's imports instead.
void observe_without_cupti();

/// Makes a call, and passes it on as CUPTI would.
template <auto Call, CUpti_CallbackId Id, typename Parameters, typename... Arguments>
cudaError_t observed(Arguments... arguments) {
  const Parameters parameters{arguments...};
  if constexpr (is_taken_on_entry(Id)) {
    on_runtime_call(Id, &parameters, 0);
    return Call(arguments...);
  }
  const cudaError_t status = Call(arguments...);
  if (int device = 0; status == cudaSuccess && cudaGetDevice(&device) == cudaSuccess)
    on_runtime_call(Id, &parameters, device);
  return status;
}

template <auto Call, CUpti_CallbackId Id, typename Parameters, typename... Arguments>
consteval auto observer_like(cudaError_t (*)(Arguments...)) {
  return &observed<Call, Id, Parameters, Arguments...>;
}

/// CUPTI has no struct for a call without parameters.
struct cudaDeviceSynchronize_v3020_params {};

}  // namespace ranksan::probe::race

/// A function to use in place of the runtime's.
#define RANKSAN_OBSERVED(function, version)                                                                         \
  [] {                                                                                                              \
    using namespace ::ranksan::probe::race;                                                                         \
    return observer_like<function, CUPTI_RUNTIME_TRACE_CBID_##function##_##version, function##_##version##_params>( \
        static_cast<decltype(&function)>(function));                                                                \
  }()
