// CUPTI's callback interface.
#include "cupti.hpp"

#include <array>
#include <atomic>

#include "../nvml/listing.hpp"
#include "delays.hpp"
#include "device.hpp"
#include "machine.hpp"

namespace ranksan::vgpu {
namespace {

constexpr size_t kCallbackIds = 1024;
static_assert(CUPTI_RUNTIME_TRACE_CBID_SIZE <= kCallbackIds);

struct Subscriber {
  CUpti_CallbackFunc callback;
  void* user_data;
  std::array<std::array<std::atomic<bool>, kCallbackIds>, CUPTI_CB_DOMAIN_SIZE> enabled{};
};

// A subscriber that leaves is not freed: another thread may be about to call it.
std::atomic<Subscriber*> subscriber = nullptr;
std::atomic<uint32_t> last_correlation_id = 0;
std::atomic<uint32_t> last_context_uid = 0;
std::array<std::atomic<uint32_t>, kMaxGpus> context_uids;
thread_local bool in_callback = false;

Subscriber* listener(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  Subscriber* current = subscriber;
  return current && !in_callback && current->enabled[domain][id] ? current : nullptr;
}

void fire(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  Subscriber* current = listener(domain, id);
  if (current == nullptr) return;
  in_callback = true;
  current->callback(current->user_data, domain, id, data);
  in_callback = false;
}

Subscriber* find_subscriber(CUpti_SubscriberHandle handle) {
  auto* given = reinterpret_cast<Subscriber*>(handle);
  return given == subscriber ? given : nullptr;
}

bool is_domain(CUpti_CallbackDomain domain) {
  return domain > CUPTI_CB_DOMAIN_INVALID && domain < CUPTI_CB_DOMAIN_SIZE;
}

}  // namespace

uint32_t next_correlation_id() { return ++last_correlation_id; }

uint32_t context_uid(CUcontext context) { return context ? context_uids[Device::of(context).ordinal].load() : 0; }

void announce_resource(CUpti_CallbackIdResource id, CUcontext context, CUstream stream) {
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
    context_uids[Device::of(context).ordinal] = ++last_context_uid;
    list_own_context(Device::of(context).gpu);
  }
  CUpti_ResourceData data{};
  data.context = context;
  data.resourceHandle.stream = stream;
  fire(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

TracedCall::TracedCall(CUpti_CallbackId id, const char* name, const void* parameters) : id_(id) {
  if (listener(CUPTI_CB_DOMAIN_RUNTIME_API, id) == nullptr) return;
  entered_ = true;
  data_.callbackSite = CUPTI_API_ENTER;
  data_.functionName = name;
  data_.functionParams = parameters;
  data_.functionReturnValue = &result;
  data_.context = current_context();
  data_.contextUid = context_uid(data_.context);
  data_.correlationData = &correlation_data_;
  data_.correlationId = next_correlation_id();
  fire(CUPTI_CB_DOMAIN_RUNTIME_API, id_, &data_);
}

TracedCall::~TracedCall() {
  if (!entered_) return;
  data_.callbackSite = CUPTI_API_EXIT;
  data_.context = current_context();
  data_.contextUid = context_uid(data_.context);
  fire(CUPTI_CB_DOMAIN_RUNTIME_API, id_, &data_);
}

void block_host(const Marker& marker) {
  if (marker.reached()) return;
  traced_call(RANKSAN_TRACED(cudaStreamSynchronize, v3020, handle_of(*marker.stream)), [&] { wait_on_host(marker); });
}

extern "C" {

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* user_data) {
  if (handle == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  auto candidate = std::make_unique<Subscriber>(callback, user_data);
  Subscriber* none = nullptr;
  if (!subscriber.compare_exchange_strong(none, candidate.get())) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(candidate.release());
  return CUPTI_SUCCESS;
}

#if CUDA_VERSION >= 13000
CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* user_data,
                              CUpti_SubscriberParams*) {
  return cuptiSubscribe(handle, callback, user_data);
}
#endif

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  if (find_subscriber(handle) == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  subscriber = nullptr;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  Subscriber* found = find_subscriber(handle);
  if (found == nullptr || !is_domain(domain) || id >= kCallbackIds) return CUPTI_ERROR_INVALID_PARAMETER;
  found->enabled[domain][id] = enable != 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  Subscriber* found = find_subscriber(handle);
  if (found == nullptr || !is_domain(domain)) return CUPTI_ERROR_INVALID_PARAMETER;
  for (auto& enabled : found->enabled[domain]) enabled = enable != 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* device) {
  if (device == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  if (context == nullptr) context = current_context();
  if (context == nullptr) return CUPTI_ERROR_INVALID_DEVICE;
  *device = Device::of(context).ordinal;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t* version) {
  if (version == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
#define NAME(code) \
  case code:       \
    *text = #code; \
    return CUPTI_SUCCESS
  if (text == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  switch (result) {
    NAME(CUPTI_SUCCESS);
    NAME(CUPTI_ERROR_INVALID_PARAMETER);
    NAME(CUPTI_ERROR_INVALID_DEVICE);
    NAME(CUPTI_ERROR_INVALID_CONTEXT);
    NAME(CUPTI_ERROR_INVALID_OPERATION);
    NAME(CUPTI_ERROR_INVALID_KIND);
    NAME(CUPTI_ERROR_NOT_INITIALIZED);
    NAME(CUPTI_ERROR_QUEUE_EMPTY);
    NAME(CUPTI_ERROR_UNKNOWN);
    NAME(CUPTI_ERROR_MAX_LIMIT_REACHED);
    NAME(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    default:
      *text = "<unknown>";
      return CUPTI_ERROR_INVALID_PARAMETER;
  }
#undef NAME
}

}  // extern "C"
}  // namespace ranksan::vgpu
