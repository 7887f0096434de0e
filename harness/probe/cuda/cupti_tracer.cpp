#include "harness/probe/cuda/cupti_tracer.hpp"

#include <cupti.h>
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/cuda/kernel_tracer.hpp"
#include "harness/probe/cuda/syncs.hpp"
#include "harness/probe/races/races.hpp"
#include "harness/probe/races/runtime_calls.hpp"
#include "harness/probe/runtime/call_site.hpp"
#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/training/steps.hpp"
#include "harness/trace/format/hash.hpp"

namespace ranksan::probe {
namespace {

// A loop repeats its waits, and the first of each kind tell all there is.
constexpr int kMostWaitsOfAKind = 64;
// Pairs of streams, with their flags. This bounds the waits recorded to 65,536, and later kinds go unseen.
constexpr std::size_t kMostKinds = 1024;
// Destroyed events are not seen, so the table is emptied at this size. That loses the waits on events in flight.
constexpr std::size_t kMostEvents = 65536;

constexpr std::array kRuntimeCalls = {
    CUPTI_RUNTIME_TRACE_CBID_cudaEventRecord_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaEventRecordWithFlags_v11010,
    CUPTI_RUNTIME_TRACE_CBID_cudaStreamWaitEvent_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaEventSynchronize_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaMemcpy_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020,
    // These wait for the GPU too.
    CUPTI_RUNTIME_TRACE_CBID_cudaFree_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaFreeHost_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaHostUnregister_v4000};

struct TracerState {
  std::mutex mutex;
  std::unordered_map<cudaEvent_t, cudaStream_t> recorded_on;
  std::unordered_map<std::uint64_t, int> waits;
};

std::atomic<CUpti_SubscriberHandle> subscriber = nullptr;
std::atomic<bool> has_driver = false;
std::atomic<CUptiResult> subscription = CUPTI_SUCCESS;

bool kernels_wanted() { return std::getenv("RANKSAN_TRACE_KERNELS") != nullptr; }

std::string describe(CUptiResult status) {
  const char* text = nullptr;
  cuptiGetResultString(status, &text);
  return text != nullptr ? text : "error " + std::to_string(status);
}

void record_loss(const std::string& reason, bool tell) {
  record(trace::CuptiLost{reason});
  record_syncs_without_cupti();
  if (!tell) return;
  record(trace::Notice{reason + ", so contexts" + (kernels_wanted() ? ", kernels" : "") +
                       " and stream waits are not traced from there on"});
}

void on_context(CUcontext context) {
  std::uint32_t ordinal = 0;
  if (const CUptiResult status = cuptiGetDeviceId(context, &ordinal); status != CUPTI_SUCCESS) {
    return record(trace::CuptiLost{"CUPTI did not name a context's GPU (" + describe(status) + ")"});
  }
  const auto device = static_cast<int>(ordinal);
  record(trace::Context{device, current_site(), trace::now()});
  record_gpu_soon(device);
}

void on_event_record(cudaEvent_t event, cudaStream_t stream) {
  auto& state = immortal<TracerState>();
  const std::lock_guard lock(state.mutex);
  if (state.recorded_on.size() == kMostEvents) state.recorded_on.clear();
  state.recorded_on[event] = stream;
}

void on_stream_wait(cudaStream_t stream, cudaEvent_t event) {
  trace::Activity wait{.type = trace::ActivityType::kStreamWait, .id = reinterpret_cast<std::uintptr_t>(stream)};
  wait.flags = (in_backward() ? trace::kInBackward : 0) | (InsideCollective::active() ? trace::kInCollective : 0);
  {
    auto& state = immortal<TracerState>();
    const std::lock_guard lock(state.mutex);
    const auto source = state.recorded_on.find(event);
    if (source == state.recorded_on.end() || source->second == stream || state.waits.size() == kMostKinds) return;
    wait.sequence = reinterpret_cast<std::uintptr_t>(source->second);
    int& seen = state.waits[trace::hash_of(wait.id, wait.sequence, wait.flags)];
    if (seen == kMostWaitsOfAKind) return;
    ++seen;
  }
  wait.site = current_site();
  record(wait);
}

template <typename Parameters>
const Parameters& parameters(const CUpti_CallbackData& call) {
  return *static_cast<const Parameters*>(call.functionParams);
}

void on_sync(const CUpti_CallbackData& call, std::uint64_t extent) {
  thread_local SpanId span = 0;
  end_span(std::exchange(span, 0));
  if (call.callbackSite == CUPTI_API_ENTER) span = begin_sync(extent);
}

void on_runtime_call(CUpti_CallbackId callback, const CUpti_CallbackData& call) {
  const bool entering = call.callbackSite == CUPTI_API_ENTER;
  switch (callback) {
    case CUPTI_RUNTIME_TRACE_CBID_cudaEventRecord_v3020:
    case CUPTI_RUNTIME_TRACE_CBID_cudaEventRecordWithFlags_v11010:
      // The second's parameters begin as the first's do.
      if (const auto& record = parameters<cudaEventRecord_v3020_params>(call); entering) {
        on_event_record(record.event, record.stream);
      }
      break;
    case CUPTI_RUNTIME_TRACE_CBID_cudaStreamWaitEvent_v3020:
      if (const auto& wait = parameters<cudaStreamWaitEvent_v3020_params>(call); entering) {
        on_stream_wait(wait.stream, wait.event);
      }
      break;
    case CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020:
      // A copy to or from pageable memory may block in spite of its name.
      if (parameters<cudaMemcpyAsync_v3020_params>(call).kind != cudaMemcpyDeviceToDevice)
        on_sync(call, trace::kOneStream);
      break;
    case CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020:
    case CUPTI_RUNTIME_TRACE_CBID_cudaEventSynchronize_v3020:
    case CUPTI_RUNTIME_TRACE_CBID_cudaMemcpy_v3020:
      on_sync(call, trace::kOneStream);
      break;
    default:
      on_sync(call, trace::kWholeGpu);
  }
}

void feed_race_detector(CUpti_CallbackId callback, const CUpti_CallbackData& call) {
  static const bool wanted = race::is_wanted();
  const bool entering = call.callbackSite == CUPTI_API_ENTER;
  if (!wanted || entering != race::is_taken_on_entry(callback)) return;
  if (!entering && *static_cast<const cudaError_t*>(call.functionReturnValue) != cudaSuccess) return;
  std::uint32_t device = 0;
  if (call.context != nullptr) cuptiGetDeviceId(call.context, &device);
  race::on_runtime_call(callback, call.functionParams, static_cast<int>(device));
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId callback, const void* data) {
  // A forked rank selects its GPU before it joins the job, and a stray context may be opened that early.
  if (domain == CUPTI_CB_DOMAIN_RESOURCE && callback == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) resume_after_fork();
  guarded(kGpus, [&] {
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
      CUcontext context = static_cast<const CUpti_ResourceData*>(data)->context;
      if (callback == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) on_context(context);
    } else if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
      const auto& call = *static_cast<const CUpti_CallbackData*>(data);
      if (!OwnCudaCalls::active() && std::ranges::count(kRuntimeCalls, callback) > 0) on_runtime_call(callback, call);
      feed_race_detector(callback, call);
    }
  });
}

CUptiResult enable_callbacks(CUpti_SubscriberHandle handle) {
  CUptiResult status = CUPTI_SUCCESS;
  const auto enable = [&](CUpti_CallbackDomain domain, CUpti_CallbackId callback) {
    if (status == CUPTI_SUCCESS) status = cuptiEnableCallback(1, handle, domain, callback);
  };
  enable(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  for (const auto callback : kRuntimeCalls) enable(CUPTI_CB_DOMAIN_RUNTIME_API, callback);
  if (!race::is_wanted()) return status;
  for (const auto callback : race::runtime_calls()) enable(CUPTI_CB_DOMAIN_RUNTIME_API, callback);
  return status;
}

}  // namespace

void subscribe_to_cupti() {
  const OwnCudaCalls own;
  CUpti_SubscriberHandle handle = nullptr;
  // Without a driver, CUPTI 13.2 overflows its stack in any call. To load the driver does not start it.
  has_driver = dlopen("libcuda.so.1", RTLD_LAZY) != nullptr;
  if (!has_driver || subscriber != nullptr) return;
  CUptiResult status = cuptiSubscribe(&handle, on_callback, nullptr);
  if (status == CUPTI_SUCCESS) {
    status = enable_callbacks(handle);
    if (status != CUPTI_SUCCESS) cuptiUnsubscribe(handle);
  }
  subscription = status;
  if (status != CUPTI_SUCCESS) return race::observe_without_cupti();
  subscriber = handle;
}

void announce_cupti() {
  if (subscriber != nullptr) {
    record(trace::CuptiAttached{});
    if (kernels_wanted()) start_tracing_kernels();
  } else if (subscription == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    record_loss("another tool, such as Nsight, has CUPTI", true);
  } else if (subscription != CUPTI_SUCCESS) {
    // So it is wherever the driver finds no GPU, and there nobody need hear of it.
    record_loss("CUPTI did not start (" + describe(subscription) + ")", kernels_wanted());
  } else if (!has_driver && kernels_wanted()) {
    record(trace::Notice{"kernels are not traced: there is no NVIDIA driver"});
  }
}

void release_cupti() {
  CUpti_SubscriberHandle handle = OwnCudaCalls::active() ? nullptr : subscriber.exchange(nullptr);
  if (handle == nullptr) return;
  stop_tracing_kernels();
  // First, so that no wait goes unseen. To see one twice does no harm.
  race::observe_without_cupti();
  cuptiUnsubscribe(handle);
  guarded(kGpus, [] { record_loss("the job took CUPTI for a profiler of its own", true); });
}

}  // namespace ranksan::probe
