// The CUDA runtime's events.
#include <cuda_runtime_api.h>

#include "cupti.hpp"
#include "delays.hpp"
#include "device.hpp"

namespace ranksan::vgpu {
namespace {

using Clock = std::chrono::steady_clock;

class Event {
 public:
  struct Record {
    Marker marker;
    // Written before the marker is reached. Null without timing.
    std::shared_ptr<Clock::time_point> time;
  };

  Event(int device, unsigned flags) : device_(device), timed_((flags & cudaEventDisableTiming) == 0) {}

  void record(Stream& stream) {
    require(stream.device == device_, cudaErrorInvalidResourceHandle);
    const auto time = timed_ ? std::make_shared<Clock::time_point>() : nullptr;
    if (time) stream.run([time] { *time = Clock::now(); });
    const std::lock_guard lock(mutex_);
    latest_ = {stream.end(), time};
  }

  Record latest() {
    const std::lock_guard lock(mutex_);
    return latest_;
  }

 private:
  const int device_;
  const bool timed_;
  std::mutex mutex_;
  Record latest_;
};

Event& find_event(cudaEvent_t handle) {
  current_device();  // Fails after fork.
  require(handle != nullptr, cudaErrorInvalidResourceHandle);
  return *reinterpret_cast<Event*>(handle);
}

}  // namespace

extern "C" {

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return api_call([&] {
    const int device = active_device().ordinal;
    cudaEvent_t& handle = output(event);
    require((flags & ~(cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess)) == 0);
    require((flags & cudaEventInterprocess) == 0 || (flags & cudaEventDisableTiming) != 0);
    handle = reinterpret_cast<cudaEvent_t>(new Event(device, flags));
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return traced_call(RANKSAN_TRACED(cudaEventDestroy, v3020, event), [&] { delete &find_event(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return traced_call(RANKSAN_TRACED(cudaEventRecord, v3020, event, stream),
                     [&] { find_event(event).record(stream_for_work(stream)); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return traced_call(RANKSAN_TRACED(cudaEventRecordWithFlags, v11010, event, stream, flags),
                     [&] { find_event(event).record(stream_for_work(stream)); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return traced_call(RANKSAN_TRACED(cudaStreamWaitEvent, v3020, stream, event, flags), [&] {
    require((flags & ~cudaEventWaitExternal) == 0);
    stream_for_work(stream).wait_for(find_event(event).latest().marker);
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return traced_query(RANKSAN_TRACED(cudaEventQuery, v3020, event),
                      [&] { return query(find_event(event).latest().marker); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return traced_call(RANKSAN_TRACED(cudaEventSynchronize, v3020, event), [&] {
    wait_on_host(find_event(event).latest().marker);
    check_deferred_errors();
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return api_call([&] {
    const Event::Record first = find_event(start).latest();
    const Event::Record last = find_event(end).latest();
    require(first.time && last.time, cudaErrorInvalidResourceHandle);
    require(first.marker.reached() && last.marker.reached(), cudaErrorNotReady);
    output(milliseconds) = std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
  });
}

}  // extern "C"
}  // namespace ranksan::vgpu
