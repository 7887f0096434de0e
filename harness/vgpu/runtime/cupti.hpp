// The runtime's side of CUPTI's callback interface.
#pragma once

#include <cupti.h>

#include "errors.hpp"
#include "stream.hpp"

namespace ranksan::vgpu {

uint32_t next_correlation_id();
// Contexts count from 1, in the order in which they were opened. Zero for none.
uint32_t context_uid(CUcontext context);

// Tells the subscriber, and of a new context NVML too.
void announce_resource(CUpti_CallbackIdResource id, CUcontext context, CUstream stream);

// Fires a call's enter callback now, and its exit callback at the end of the scope.
class TracedCall {
 public:
  TracedCall(CUpti_CallbackId id, const char* name, const void* parameters);
  TracedCall(const TracedCall&) = delete;
  ~TracedCall();

  cudaError_t result = cudaSuccess;

 private:
  CUpti_CallbackId id_;
  bool entered_ = false;
  uint64_t correlation_data_ = 0;
  CUpti_CallbackData data_{};
};

template <class Parameters, class Body>
cudaError_t traced_call(CUpti_CallbackId id, const char* name, const Parameters& parameters, Body&& body) {
  TracedCall call(id, name, &parameters);
  return call.result = api_call(body);
}

// "Not ready" is an answer, and does not become the thread's last error.
template <class Parameters, class Body>
cudaError_t traced_query(CUpti_CallbackId id, const char* name, const Parameters& parameters, Body&& is_ready) {
  TracedCall call(id, name, &parameters);
  bool ready = false;
  const cudaError_t error = api_call([&] { ready = is_ready(); });
  return call.result = error != cudaSuccess || ready ? error : cudaErrorNotReady;
}

// RANKSAN_TRACED(cudaFree, v3020, pointer) gives the first three arguments of `traced_call`.
#define RANKSAN_TRACED(function, version, ...) \
  CUPTI_RUNTIME_TRACE_CBID_##function##_##version, #function, function##_##version##_params { __VA_ARGS__ }

// Waits on behalf of a call that is not itself a synchronization. Tools see a cudaStreamSynchronize,
// so they know where the host is blocked.
void block_host(const Marker& marker);

}  // namespace ranksan::vgpu
