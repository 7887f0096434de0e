#include "harness/probe/cuda/syncs.hpp"

#include <cuda_runtime_api.h>

#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/races/runtime_calls.hpp"
#include "harness/probe/runtime/call_site.hpp"
#include "harness/probe/runtime/patches.hpp"
#include "harness/probe/runtime/recorder.hpp"

namespace ranksan::probe {
namespace {

template <auto Call, std::uint64_t Extent, typename... Arguments>
cudaError_t as_sync(Arguments... arguments) {
  const SpanId span = OwnCudaCalls::active() ? 0 : guarded(kGpus, [] { return begin_sync(Extent); });
  const cudaError_t status = Call(arguments...);
  guarded(kCompletions, [&] { end_span(span); });
  return status;
}

// A copy to or from pageable memory may block in spite of its name.
cudaError_t copy_async(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  constexpr auto kCopy = RANKSAN_OBSERVED(cudaMemcpyAsync, v3020);
  return kind == cudaMemcpyDeviceToDevice ? kCopy(to, from, bytes, kind, stream)
                                          : as_sync<kCopy, trace::kOneStream>(to, from, bytes, kind, stream);
}

}  // namespace

SpanId begin_sync(std::uint64_t extent) {
  // NCCL's helper threads run none of the job's code, and hold up no rank.
  const trace::SiteId site = current_site();
  return site != 0 || !on_side_thread() ? begin_span(trace::SpanKind::kSync, site, extent) : 0;
}

void replace_runtime_call(const char* function, void* replacement) {
  // Not in the preloaded library, which would also take the calls that other libraries make to another CUDA runtime.
  for (const char* library : {"/libtorch_cuda.so", "/libc10_cuda.so", "/libtorch_python.so"})
    replace_import(library, function, replacement);
}

void record_syncs_without_cupti() {
  // These take the place of the race detector's replacements, so they feed it too.
  constexpr auto kDevice = RANKSAN_OBSERVED(cudaDeviceSynchronize, v3020);
  constexpr auto kStream = RANKSAN_OBSERVED(cudaStreamSynchronize, v3020);
  constexpr auto kEvent = RANKSAN_OBSERVED(cudaEventSynchronize, v3020);
  const auto replace = [](const char* function, auto* replacement) {
    replace_runtime_call(function, reinterpret_cast<void*>(replacement));
  };
  replace("cudaDeviceSynchronize", &as_sync<kDevice, trace::kWholeGpu>);
  replace("cudaStreamSynchronize", &as_sync<kStream, trace::kOneStream, cudaStream_t>);
  replace("cudaEventSynchronize", &as_sync<kEvent, trace::kOneStream, cudaEvent_t>);
  replace("cudaMemcpyAsync", &copy_async);
}

}  // namespace ranksan::probe
