// The CUDA runtime's streams.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <utility>

#include "cupti.hpp"
#include "delays.hpp"
#include "device.hpp"

namespace ranksan::vgpu {
namespace {

constexpr int kLeastPriority = 0;
constexpr int kGreatestPriority = -5;

thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

void create_stream(cudaStream_t* stream, unsigned flags, int priority = kLeastPriority) {
  Device& device = active_device();
  require(stream != nullptr && (flags & ~cudaStreamNonBlocking) == 0);
  *stream = handle_of(device.create_stream(flags, std::clamp(priority, kGreatestPriority, kLeastPriority)));
}

}  // namespace

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return api_call([&] {
    active_device();
    if (least) *least = kLeastPriority;
    if (greatest) *greatest = kGreatestPriority;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return traced_call(RANKSAN_TRACED(cudaStreamCreateWithPriority, v5050, stream, flags, priority),
                     [&] { create_stream(stream, flags, priority); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return traced_call(RANKSAN_TRACED(cudaStreamCreateWithFlags, v5000, stream, flags),
                     [&] { create_stream(stream, flags); });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return traced_call(RANKSAN_TRACED(cudaStreamCreate, v3020, stream),
                     [&] { create_stream(stream, cudaStreamDefault); });
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return api_call([&] {
    Stream& stream = find_stream(handle);
    device_at(stream.device).destroy_stream(stream);
  });
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return api_call([&] { output(priority) = find_stream(stream).priority; });
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return api_call([&] { output(flags) = find_stream(stream).flags; });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return traced_query(RANKSAN_TRACED(cudaStreamQuery, v3020, stream), [&] {
    const bool idle = query(find_stream(stream).end());
    if (idle) check_deferred_errors();
    return idle;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return traced_call(RANKSAN_TRACED(cudaStreamSynchronize, v3020, handle), [&] {
    Stream& stream = find_stream(handle);
    device_at(stream.device).order_implicitly(stream);
    wait_on_host(stream.end());
    check_deferred_errors();
  });
}

// Host functions never run on the calling thread, which may hold a lock that they take.
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return api_call([&] { stream_for_work(stream).enqueue_wait([=] { function(data); }); });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned) {
  return api_call([&] { stream_for_work(stream).enqueue_wait([=] { callback(stream, cudaSuccess, data); }); });
}

// No capture can begin, so no stream is ever capturing.
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return api_call([&] {
    find_stream(stream);
    output(status) = cudaStreamCaptureStatusNone;
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long*,
                                     cudaGraph_t*, const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*) {
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return api_call([&] {
    // No document says that it needs a context, but PyTorch's and TorchComms' watchdogs both opened one by it.
    active_device();
    std::swap(output(mode), capture_mode);
  });
}

}  // extern "C"
}  // namespace ranksan::vgpu
