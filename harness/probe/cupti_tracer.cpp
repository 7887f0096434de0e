#include "harness/probe/cupti_tracer.hpp"

#include <cupti.h>

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "harness/probe/call_site.hpp"
#include "harness/probe/gpus.hpp"
#include "harness/probe/recorder.hpp"
#include "harness/probe/steps.hpp"
#include "harness/trace/hash.hpp"

namespace ranksan::probe {
namespace {

// A loop repeats its waits, and the first of each kind tell all there is.
constexpr int kMostWaitsOfAKind = 64;
constexpr std::size_t kMostKinds = 1024;
constexpr std::size_t kMostEvents = 65536;

constexpr std::array kRuntimeCalls = {
    CUPTI_RUNTIME_TRACE_CBID_cudaEventRecord_v3020,      CUPTI_RUNTIME_TRACE_CBID_cudaEventRecordWithFlags_v11010,
    CUPTI_RUNTIME_TRACE_CBID_cudaStreamWaitEvent_v3020,  CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaEventSynchronize_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaMemcpy_v3020,           CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020};

struct State {
  std::mutex mutex;
  std::unordered_map<cudaEvent_t, cudaStream_t> recorded_on;
  std::unordered_map<std::uint64_t, int> waits;
  std::unordered_set<std::uint64_t> stream_sites;
};

std::atomic<CUpti_SubscriberHandle> subscriber = nullptr;

void on_resource(CUpti_CallbackId callback, const CUpti_ResourceData& resource) {
  std::uint32_t ordinal = 0;
  if (cuptiGetDeviceId(resource.context, &ordinal) != CUPTI_SUCCESS) return;
  const auto device = static_cast<int>(ordinal);
  const trace::SiteId site = current_site();
  if (callback == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
    record(trace::Context{device, site, trace::now()});
    record_gpu_soon(device);
    return;
  }
  auto& state = immortal<State>();
  const std::lock_guard lock(state.mutex);
  if (state.stream_sites.insert(trace::hash_of(device, site)).second) record(trace::Stream{device, site});
}

void on_event_record(cudaEvent_t event, cudaStream_t stream) {
  auto& state = immortal<State>();
  const std::lock_guard lock(state.mutex);
  if (state.recorded_on.size() == kMostEvents) state.recorded_on.clear();
  state.recorded_on[event] = stream;
}

void on_stream_wait(cudaStream_t stream, cudaEvent_t event) {
  trace::Activity wait{.type = trace::ActivityType::kStreamWait, .id = reinterpret_cast<std::uintptr_t>(stream)};
  wait.flags = (in_backward() ? trace::kInBackward : 0) | (InsideCollective::active() ? trace::kInCollective : 0);
  {
    auto& state = immortal<State>();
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

// A hang is a sync that never returns, so the span must be in the trace from its entry.
void on_sync(const CUpti_CallbackData& call) {
  thread_local SpanId span = 0;
  end_span(std::exchange(span, 0));
  if (call.callbackSite == CUPTI_API_ENTER) span = begin_span(trace::SpanKind::kSync, current_site());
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
      // A copy to pageable memory blocks in spite of its name.
      if (parameters<cudaMemcpyAsync_v3020_params>(call).kind == cudaMemcpyDeviceToHost) on_sync(call);
      break;
    default:
      on_sync(call);
  }
}

void CUPTIAPI on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId callback, const void* data) {
  guarded([&] {
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
      on_resource(callback, *static_cast<const CUpti_ResourceData*>(data));
    } else if (domain == CUPTI_CB_DOMAIN_RUNTIME_API && !OwnCudaCalls::active()) {
      on_runtime_call(callback, *static_cast<const CUpti_CallbackData*>(data));
    }
  });
}

}  // namespace

void subscribe_to_cupti() {
  CUpti_SubscriberHandle handle = nullptr;
  if (subscriber != nullptr || cuptiSubscribe(&handle, on_callback, nullptr) != CUPTI_SUCCESS) return;
  subscriber = handle;
  for (const auto callback : {CUPTI_CBID_RESOURCE_CONTEXT_CREATED, CUPTI_CBID_RESOURCE_STREAM_CREATED}) {
    cuptiEnableCallback(1, handle, CUPTI_CB_DOMAIN_RESOURCE, callback);
  }
  for (const auto callback : kRuntimeCalls) cuptiEnableCallback(1, handle, CUPTI_CB_DOMAIN_RUNTIME_API, callback);
}

bool cupti_subscribed() { return subscriber != nullptr; }

void release_cupti() {
  CUpti_SubscriberHandle handle = subscriber.exchange(nullptr);
  if (handle == nullptr) return;
  cuptiUnsubscribe(handle);
  guarded(
      [] { record(trace::Notice{"the job took CUPTI for itself: later contexts and stream waits were not traced"}); });
}

}  // namespace ranksan::probe
