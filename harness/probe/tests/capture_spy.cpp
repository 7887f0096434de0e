// Virtual GPUs cannot capture a graph. Preloaded ahead of them, this pretends that every stream is being captured,
// in CUDA's global mode, and lists the calls that would have broken the capture or changed the graph.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#define NEXT(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

namespace {

struct Spy {
  std::atomic<bool> capturing = false;
  std::atomic<int> polls = 0;
  std::mutex mutex;
  std::set<cudaEvent_t> captured;
  std::string violations;
};
Spy& spy = *new Spy;
thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;

bool on_probes_thread() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return std::string(name.data()).starts_with("ranksan");
}

void forbid(bool condition, const char* what) {
  const std::lock_guard lock(spy.mutex);
  if (condition) spy.violations += std::string(what) + "\n";
}

void note_record(cudaEvent_t event) {
  forbid(spy.capturing && on_probes_thread(), "an event was recorded from the background");
  const std::lock_guard lock(spy.mutex);
  if (spy.capturing) {
    spy.captured.insert(event);
  } else {
    spy.captured.erase(event);
  }
}

bool is_captured(cudaEvent_t event) {
  const std::lock_guard lock(spy.mutex);
  return spy.captured.contains(event);
}

}  // namespace

extern "C" {

void spy_capture(bool on) { spy.capturing = on; }
int spy_polls() { return spy.polls; }
const char* spy_violations() { return spy.violations.c_str(); }

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = spy.capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* other) {
  const cudaStreamCaptureMode previous = std::exchange(mode, *other);
  const cudaError_t status = NEXT(cudaThreadExchangeStreamCaptureMode)(other);
  *other = previous;
  return status;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  note_record(event);
  return NEXT(cudaEventRecord)(event, stream);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  note_record(event);
  return NEXT(cudaEventRecordWithFlags)(event, stream, flags);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  forbid(is_captured(event), "a captured event was queried");
  if (spy.capturing && on_probes_thread()) {
    ++spy.polls;
    forbid(mode == cudaStreamCaptureModeGlobal, "an event was queried in global mode");
  }
  return NEXT(cudaEventQuery)(event);
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  forbid(spy.capturing && kind == cudaMemcpyDeviceToHost, "a copy to the host was captured");
  return NEXT(cudaMemcpyAsync)(target, source, size, kind, stream);
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned flags) {
  forbid(spy.capturing, "pinned memory was allocated");
  return NEXT(cudaHostAlloc)(pointer, size, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  forbid(spy.capturing, "a stream was synchronized");
  return NEXT(cudaStreamSynchronize)(stream);
}

}  // extern "C"
