// CUPTI's activity interface: records of kernels and copies, and of the tool's own correlation ids for them.
// A kernel is an operator or a collective, and its time is what the CPU took.
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "../recorded_work.hpp"
#include "cupti.hpp"
#include "device.hpp"
#include "memory.hpp"

namespace ranksan::vgpu {
namespace {

#if CUDA_VERSION >= 13000
using KernelRecord = CUpti_ActivityKernel10;
using CopyRecord = CUpti_ActivityMemcpy6;
#else
using KernelRecord = CUpti_ActivityKernel9;
using CopyRecord = CUpti_ActivityMemcpy5;
#endif

std::array<std::atomic<bool>, CUPTI_ACTIVITY_KIND_COUNT> enabled;
std::atomic<CUpti_TimestampCallbackFunc> tools_clock = nullptr;
thread_local std::map<CUpti_ExternalCorrelationKind, std::vector<uint64_t>> external_ids;

uint64_t timestamp() {
  if (const auto clock = tools_clock.load()) return clock();
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

class Collector {
 public:
  void use(CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete) {
    const std::lock_guard lock(mutex_);
    request_ = request;
    complete_ = complete;
  }

  template <class Record>
  void add(const Record& record) {
    static_assert(sizeof record % 8 == 0, "records are aligned to 8 bytes");
    const std::lock_guard lock(mutex_);
    if (!enabled[record.kind] || request_ == nullptr) return;
    if (used_ + sizeof record > size_) {
      deliver();
      size_t most_records = 0;
      request_(&buffer_, &size_, &most_records);
      if (buffer_ == nullptr) size_ = 0;
    }
    if (used_ + sizeof record > size_) {
      ++dropped;
      return;
    }
    std::memcpy(buffer_ + used_, &record, sizeof record);
    used_ += sizeof record;
  }

  bool flush() {
    const std::lock_guard lock(mutex_);
    deliver();
    return complete_ != nullptr;
  }

  // As in CUPTI, a name stays valid after its record has gone.
  const char* keep(std::string name) {
    const std::lock_guard lock(mutex_);
    return names_.insert(std::move(name)).first->c_str();
  }

  uint32_t number(const Stream& stream) {
    const std::lock_guard lock(mutex_);
    return stream_numbers_.try_emplace(&stream, stream_numbers_.size() + 1).first->second;
  }

  std::atomic<size_t> dropped = 0;

 private:
  // To whoever is registered now, which need not be the tool that gave the buffer.
  void deliver() {
    if (buffer_ != nullptr) complete_(nullptr, 0, buffer_, size_, used_);
    buffer_ = nullptr;
    size_ = used_ = 0;
  }

  std::mutex mutex_;
  CUpti_BuffersCallbackRequestFunc request_ = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete_ = nullptr;
  uint8_t* buffer_ = nullptr;
  size_t size_ = 0;
  size_t used_ = 0;
  std::set<std::string> names_;
  std::map<const Stream*, uint32_t> stream_numbers_;
};

Collector& collector() {
  static auto& only = *new Collector;
  return only;
}

CUptiResult switch_kind(CUpti_ActivityKind kind, bool on) {
  if (kind <= CUPTI_ACTIVITY_KIND_INVALID || kind >= CUPTI_ACTIVITY_KIND_COUNT) return CUPTI_ERROR_INVALID_KIND;
  enabled[kind] = on;
  return CUPTI_SUCCESS;
}

size_t size_of(const CUpti_Activity& record) {
  if (record.kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) return sizeof(CUpti_ActivityExternalCorrelation);
  return record.kind == CUPTI_ACTIVITY_KIND_MEMCPY ? sizeof(CopyRecord) : sizeof(KernelRecord);
}

bool is_on_gpu(const void* pointer) {
  const auto region = find_region(pointer);
  return region && region->type == cudaMemoryTypeDevice;
}

}  // namespace

struct RecordedWork::Work {
  Stream& stream;
  std::function<void()> finish;
};

namespace {

// The times are taken in the stream's own order, before and after the work.
template <class Record>
std::shared_ptr<RecordedWork::Work> begin(cudaStream_t handle, Record given) {
  Stream& stream = find_stream(handle);
  const auto record = std::make_shared<Record>(given);
  record->deviceId = stream.device;
  record->contextId = context_uid(device_at(stream.device).context());
  record->streamId = collector().number(stream);
  record->correlationId = next_correlation_id();
  for (const auto& [kind, ids] : external_ids) {
    if (ids.empty()) continue;
    collector().add(CUpti_ActivityExternalCorrelation{CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, kind, ids.back(),
                                                      record->correlationId});
  }
  stream.run([record] { record->start = timestamp(); });
  return std::make_shared<RecordedWork::Work>(stream, [record] {
    record->end = timestamp();
    collector().add(*record);
  });
}

}  // namespace

RecordedWork::RecordedWork(cudaStream_t stream, std::string_view kernel) {
  KernelRecord record{};
  record.kind =
      enabled[CUPTI_ACTIVITY_KIND_KERNEL] ? CUPTI_ACTIVITY_KIND_KERNEL : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  if (!enabled[record.kind]) return;
  record.name = collector().keep("virtual " + std::string(kernel));
  record.gridX = record.gridY = record.gridZ = record.blockX = record.blockY = record.blockZ = 1;
  work_ = begin(stream, record);
}

RecordedWork::RecordedWork(cudaStream_t stream, void* target, const void* source, size_t size) {
  if (!enabled[CUPTI_ACTIVITY_KIND_MEMCPY]) return;
  CopyRecord record{};
  record.kind = CUPTI_ACTIVITY_KIND_MEMCPY;
  record.bytes = size;
  const bool from_gpu = is_on_gpu(source);
  record.copyKind = is_on_gpu(target) ? (from_gpu ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOD : CUPTI_ACTIVITY_MEMCPY_KIND_HTOD)
                                      : (from_gpu ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOH : CUPTI_ACTIVITY_MEMCPY_KIND_HTOH);
  work_ = begin(stream, record);
}

RecordedWork::~RecordedWork() {
  if (work_) work_->stream.run(std::move(work_->finish));
}

extern "C" {

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  if (request == nullptr || complete == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  collector().use(request, complete);
  return CUPTI_SUCCESS;
}

// Kinds other than kernels, copies and external correlations are accepted, and have no records.
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return switch_kind(kind, true); }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return switch_kind(kind, false); }

// A record is written when its work has finished, so none is ever incomplete.
CUptiResult cuptiActivityFlushAll(uint32_t) {
  return collector().flush() ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_OPERATION;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, CUpti_Activity** record) {
  if (buffer == nullptr || record == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  uint8_t* next = *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + size_of(**record);
  if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  if (dropped == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *dropped = collector().dropped.exchange(0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t* time) {
  if (time == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  *time = timestamp();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  if (clock == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  tools_clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
  external_ids[kind].push_back(id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t* last) {
  std::vector<uint64_t>& ids = external_ids[kind];
  if (ids.empty()) return CUPTI_ERROR_QUEUE_EMPTY;
  if (last != nullptr) *last = ids.back();
  ids.pop_back();
  return CUPTI_SUCCESS;
}

// torch.profiler calls these too.
CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute, size_t*, void*) { return CUPTI_SUCCESS; }
CUptiResult cuptiFinalize() { return CUPTI_SUCCESS; }

}  // extern "C"
}  // namespace ranksan::vgpu
