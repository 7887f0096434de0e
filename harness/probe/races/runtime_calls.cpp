#include "harness/probe/races/runtime_calls.hpp"

#include <pthread.h>

#include <array>
#include <set>
#include <string_view>

#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/cuda/syncs.hpp"
#include "harness/probe/races/feed.hpp"

// clang-format off
#define RANKSAN_RUNTIME_CALLS(X) \
  X(cudaEventRecord, v3020) X(cudaEventRecordWithFlags, v11010) X(cudaStreamWaitEvent, v3020) \
  X(cudaEventQuery, v3020) X(cudaEventSynchronize, v3020) X(cudaEventDestroy, v3020) \
  X(cudaStreamQuery, v3020) X(cudaStreamSynchronize, v3020) X(cudaDeviceSynchronize, v3020) \
  X(cudaStreamCreate, v3020) X(cudaStreamCreateWithFlags, v5000) X(cudaStreamCreateWithPriority, v5050) \
  X(cudaStreamBeginCapture, v10000) X(cudaStreamEndCapture, v10000) \
  X(cudaMemcpy, v3020) X(cudaMemcpyAsync, v3020) X(cudaMemcpyPeerAsync, v4000) \
  X(cudaMalloc, v3020) X(cudaFree, v3020) X(cudaHostAlloc, v3020) X(cudaFreeHost, v3020) \
  X(cudaHostRegister, v4000) X(cudaHostUnregister, v4000)
// clang-format on

namespace ranksan::probe::race {
namespace {

using Memory = Detector::Memory;

/// Under the detector's lock.
struct Resources {
  std::unordered_map<Address, std::int64_t> sizes;
  std::set<cudaStream_t> capturing;
};

Event event_of(cudaEvent_t event) { return reinterpret_cast<Event>(event); }

// ProcessGroupNCCL's watchdog. What it learns reaches the job only as memory that is freed.
bool only_polls() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return std::string_view(name.data()).starts_with("pt_nccl");
}

struct Handler {
  int device;

  // A thread's own default stream has less order than the legacy one, so to take it for that can only hide a race.
  Stream stream_of(cudaStream_t handle) const {
    const bool is_default = handle == cudaStreamLegacy || handle == cudaStreamPerThread;
    return {is_default ? Stream::kDefault : reinterpret_cast<std::uint64_t>(handle), device};
  }

  // The probe's own waits order nothing that the job could rely on.
  static void order(auto change) {
    if (!OwnCudaCalls::active()) with_detector([&](Detector& detector) { change(detector.order); });
  }

  void operator()(const cudaEventRecord_v3020_params& call) const {
    order([&](Order& it) { it.record(event_of(call.event), stream_of(call.stream)); });
  }
  void operator()(const cudaEventRecordWithFlags_v11010_params& call) const {
    (*this)(cudaEventRecord_v3020_params{call.event, call.stream});
  }
  void operator()(const cudaStreamWaitEvent_v3020_params& call) const {
    order([&](Order& it) { it.wait(stream_of(call.stream), event_of(call.event)); });
  }
  void operator()(const cudaEventSynchronize_v3020_params& call) const {
    order([&](Order& it) { it.synchronize_event(event_of(call.event)); });
  }
  void operator()(const cudaEventQuery_v3020_params& call) const {
    if (InsideAllocator::active()) return;
    thread_local const bool polls = only_polls();
    order([&](Order& it) { polls ? it.poll(event_of(call.event)) : it.synchronize_event(event_of(call.event)); });
  }
  void operator()(const cudaEventDestroy_v3020_params& call) const {
    with_detector([&](Detector& detector) { detector.order.destroy(event_of(call.event)); });
  }
  void operator()(const cudaStreamSynchronize_v3020_params& call) const {
    order([&](Order& it) { it.synchronize(stream_of(call.stream)); });
  }
  void operator()(const cudaStreamQuery_v3020_params& call) const {
    (*this)(cudaStreamSynchronize_v3020_params{call.stream});
  }
  void operator()(const cudaDeviceSynchronize_v3020_params&) const {
    order([&](Order& it) { it.synchronize_device(device); });
  }

  void operator()(const cudaStreamCreateWithFlags_v5000_params& call) const {
    const bool blocking = (call.flags & cudaStreamNonBlocking) == 0;
    with_detector([&](Detector& it) { it.order.create(stream_of(*call.pStream).handle, device, blocking); });
  }
  void operator()(const cudaStreamCreate_v3020_params& call) const {
    (*this)(cudaStreamCreateWithFlags_v5000_params{call.pStream, cudaStreamDefault});
  }
  void operator()(const cudaStreamCreateWithPriority_v5050_params& call) const {
    (*this)(cudaStreamCreateWithFlags_v5000_params{call.pStream, call.flags});
  }

  static void set_capturing(cudaStream_t stream, bool capturing) {
    with_detector([&](Detector&) {
      auto& streams = per_process<Resources>().capturing;
      capturing ? void(streams.insert(stream)) : void(streams.erase(stream));
      per_process<Feed>().captures = !streams.empty();
    });
  }
  void operator()(const cudaStreamBeginCapture_v10000_params& call) const { set_capturing(call.stream, true); }
  void operator()(const cudaStreamEndCapture_v10000_params& call) const { set_capturing(call.stream, false); }

  // A copy from pageable memory has staged its source when it returns, and one to it is complete.
  void operator()(const cudaMemcpyAsync_v3020_params& call) const {
    if (OwnCudaCalls::active() || call.count == 0 || per_process<Feed>().captures) return;
    const Stream stream = stream_of(call.stream);
    const auto bytes = static_cast<std::int64_t>(call.count);
    if (!running.is_kernel) {
      const std::array<Use, 2> uses{{{{address_of(call.src), bytes}}, {{address_of(call.dst), bytes}, true}}};
      check(uses, label_here("copy_"), with_detector([&](Detector& it) { return it.order.issue(stream); }));
    }
    if (call.kind == cudaMemcpyHostToDevice || call.kind == cudaMemcpyDeviceToDevice) return;
    with_detector([&](Detector& it) {
      if (call.kind == cudaMemcpyHostToHost || !it.memory_at(address_of(call.dst))) it.order.synchronize(stream);
    });
  }
  void operator()(const cudaMemcpyPeerAsync_v4000_params& call) const {
    (*this)(cudaMemcpyAsync_v3020_params{call.dst, call.src, call.count, cudaMemcpyDeviceToDevice, call.stream});
  }
  void operator()(const cudaMemcpy_v3020_params& call) const {
    (*this)(cudaMemcpyAsync_v3020_params{call.dst, call.src, call.count, call.kind, nullptr});
    if (call.kind != cudaMemcpyDeviceToDevice) (*this)(cudaStreamSynchronize_v3020_params{nullptr});
  }

  static void add(const void* start, std::size_t size, Memory memory) {
    if (size == 0) return;
    const LocalSite site = site_here();
    if (memory == Memory::kPinned) per_process<Feed>().has_pinned = true;
    with_detector([&](Detector& detector) {
      per_process<Resources>().sizes[address_of(start)] = static_cast<std::int64_t>(size);
      detector.add({address_of(start), static_cast<std::int64_t>(size)}, memory, {site});
    });
  }
  // The runtime waits for the GPU first. The memory need not be the current device's.
  static void remove(const void* start) {
    if (start == nullptr) return;
    order([&](Order& it) { it.synchronize_device(Order::kAnyDevice); });
    with_detector([&](Detector& detector) {
      if (const auto known = per_process<Resources>().sizes.extract(address_of(start)))
        detector.remove({known.key(), known.mapped()});
    });
  }
  void operator()(const cudaMalloc_v3020_params& call) const { add(*call.devPtr, call.size, Memory::kDevice); }
  void operator()(const cudaHostAlloc_v3020_params& call) const { add(*call.pHost, call.size, Memory::kPinned); }
  void operator()(const cudaHostRegister_v4000_params& call) const { add(call.ptr, call.size, Memory::kPinned); }
  void operator()(const cudaFree_v3020_params& call) const { remove(call.devPtr); }
  void operator()(const cudaFreeHost_v3020_params& call) const { remove(call.ptr); }
  void operator()(const cudaHostUnregister_v4000_params& call) const { remove(call.ptr); }

  template <typename Parameters>
  void take(const void* parameters) const {
    if constexpr (std::is_empty_v<Parameters>) {
      (*this)(Parameters());
    } else {
      (*this)(*static_cast<const Parameters*>(parameters));
    }
  }
};

}  // namespace

std::span<const CUpti_CallbackId> runtime_calls() {
#define RANKSAN_ID(function, version) CUPTI_RUNTIME_TRACE_CBID_##function##_##version,
  static constexpr CUpti_CallbackId kCalls[] = {RANKSAN_RUNTIME_CALLS(RANKSAN_ID)};
  return kCalls;
}

void on_runtime_call(CUpti_CallbackId call, const void* parameters, int device) noexcept {
#define RANKSAN_CASE(function, version)                 \
  case CUPTI_RUNTIME_TRACE_CBID_##function##_##version: \
    return Handler{stream_at(nullptr, device).device}.take<function##_##version##_params>(parameters);
  while_checking([&] {
    switch (call) {
      RANKSAN_RUNTIME_CALLS(RANKSAN_CASE)
      default:
        return;
    }
  });
}

void observe_without_cupti() {
#define RANKSAN_REPLACE(function, version) \
  replace_runtime_call(#function, reinterpret_cast<void*>(RANKSAN_OBSERVED(function, version)));
  while_checking([] { RANKSAN_RUNTIME_CALLS(RANKSAN_REPLACE) });
}

}  // namespace ranksan::probe::race
