#include "harness/probe/cuda/kernel_tracer.hpp"

#include <cupti.h>
#include <cxxabi.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <unordered_set>

#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/runtime/background_thread.hpp"
#include "harness/probe/runtime/recorder.hpp"
#include "harness/trace/format/hash.hpp"

namespace ranksan::probe {
namespace {

constexpr std::array kKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY};

// Small, since CUPTI keeps a buffer until all its kernels have finished, and in a hang one never does.
constexpr std::size_t kBufferBytes = 32 << 10;
// Trades how many kernels a killed rank loses against the cost of flushing.
constexpr std::chrono::milliseconds kFlushPeriod{200};

// Kernels share the trace's ring with collectives, and must not fill it between two of the supervisor's reads.
constexpr trace::Nanos kQuotaPeriod = trace::kSecond / 4;
// Under a fifth of the ring's 32,768 slots.
constexpr int kQuota = 6000;

// Together these bound the names to 2.5 MB of a trace. A templated kernel's name can run to pages.
constexpr std::size_t kMostNames = 8192;
constexpr std::size_t kLongestName = 300;

struct KernelsState {
  std::atomic<pid_t> owner = 0;  ///< Zero unless it traces. A forked child must leave CUPTI alone.
  trace::Nanos clock = 0;        ///< Added to CUPTI's times.

  std::mutex mutex;
  std::unordered_set<std::uint64_t> names;
  trace::Nanos period_began = 0;
  int recorded_in_period = 0;
  bool overflow_told = false;

  std::mutex flusher_mutex;
  std::condition_variable stopped;
  std::thread flusher;
};

std::string readable(const char* name) {
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      std::string_view(name).starts_with("_Z") ? abi::__cxa_demangle(name, nullptr, nullptr, nullptr) : nullptr,
      &std::free);
  std::string_view text = demangled ? demangled.get() : name;
  if (text.starts_with("void ")) text.remove_prefix(5);
  return std::string(text.substr(0, kLongestName));
}

const char* copy_name(std::uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
      return "copy to the GPU";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
      return "copy to the host";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
      return "copy on the GPU";
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
      return "copy between GPUs";
    default:
      return "copy";
  }
}

bool within_quota(KernelsState& state) {
  if (const trace::Nanos time = trace::now(); time - state.period_began >= kQuotaPeriod) {
    state.period_began = time;
    state.recorded_in_period = 0;
  }
  if (++state.recorded_in_period <= kQuota) return true;
  if (!std::exchange(state.overflow_told, true)) {
    record(trace::Notice{"the timeline lacks some kernels: a rank ran more than " +
                         std::to_string(kQuota * trace::kSecond / kQuotaPeriod) + " in a second"});
  }
  return false;
}

template <typename Work>
void record_work(const Work& work, const char* name, std::uint64_t bytes) {
  auto& state = immortal<KernelsState>();
  const std::lock_guard lock(state.mutex);
  // A forced flush also gives work that has not finished.
  if (work.start == 0 || work.end < work.start || !within_quota(state)) return;
  const std::uint64_t id = trace::hash_text(name);
  if (state.names.size() < kMostNames && state.names.insert(id).second) record(trace::KernelName{id, readable(name)});
  trace::Activity activity{.time = static_cast<trace::Nanos>(work.start) + state.clock,
                           .type = trace::ActivityType::kKernel,
                           .device = static_cast<std::int8_t>(work.deviceId),
                           .id = id,
                           .sequence = work.streamId,
                           .history = work.end + state.clock,
                           .signature = {.elements = static_cast<std::int64_t>(bytes)}};
  record(activity);
}

// Each CUPTI has longer versions of these records, which begin as these do.
void record_any(const CUpti_Activity& any) {
  if (any.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const auto& kernel = reinterpret_cast<const CUpti_ActivityKernel9&>(any);
    record_work(kernel, kernel.name != nullptr ? kernel.name : "kernel", 0);
  } else if (any.kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const auto& copy = reinterpret_cast<const CUpti_ActivityMemcpy5&>(any);
    record_work(copy, copy_name(copy.copyKind), copy.bytes);
  } else if (any.kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
    const auto& copy = reinterpret_cast<const CUpti_ActivityMemcpyPtoP4&>(any);
    record_work(copy, copy_name(copy.copyKind), copy.bytes);
  }
}

// Not the poller's work: a flush that took long would make collectives seem incomplete.
void flush_until_stopped() {
  auto& state = immortal<KernelsState>();
  std::unique_lock lock(state.flusher_mutex);
  while (!state.stopped.wait_for(lock, kFlushPeriod, [&] { return state.owner == 0; })) {
    lock.unlock();
    flush_kernels();
    lock.lock();
  }
}

void start_flusher() {
  auto& state = immortal<KernelsState>();
  const std::lock_guard lock(state.flusher_mutex);
  if (state.owner == 0 || state.flusher.joinable()) return;
  state.flusher = background_thread("ranksan-kernels", flush_until_stopped);
  // CUDA has started by now, so this runs before it is torn down.
  std::atexit(stop_tracing_kernels);
}

void CUPTIAPI give_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  *buffer = static_cast<std::uint8_t*>(std::calloc(1, kBufferBytes));
  *size = *buffer != nullptr ? kBufferBytes : 0;
  *most_records = 0;
  guarded(kGpus, start_flusher);
}

void CUPTIAPI take_buffer(CUcontext, std::uint32_t, std::uint8_t* buffer, std::size_t, std::size_t used) {
  guarded(kGpus, [&] {
    CUpti_Activity* any = nullptr;
    while (used > 0 && cuptiActivityGetNextRecord(buffer, used, &any) == CUPTI_SUCCESS) record_any(*any);
  });
  std::free(buffer);
}

}  // namespace

void start_tracing_kernels() {
  const OwnCudaCalls own;
  auto& state = immortal<KernelsState>();
  std::uint64_t time = 0;
  CUptiResult status = cuptiGetTimestamp(&time);
  state.clock = trace::now() - static_cast<trace::Nanos>(time);
  state.owner = getpid();
  if (status == CUPTI_SUCCESS) status = cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
  for (const CUpti_ActivityKind kind : kKinds) {
    if (status == CUPTI_SUCCESS) status = cuptiActivityEnable(kind);
  }
  if (status == CUPTI_SUCCESS) return;
  stop_tracing_kernels();
  record(trace::Notice{"kernels are not traced: CUPTI refused with error " + std::to_string(status)});
}

void flush_kernels() {
  if (immortal<KernelsState>().owner == getpid()) cuptiActivityFlushAll(0);
}

void stop_tracing_kernels() {
  auto& state = immortal<KernelsState>();
  if (state.owner != getpid()) return;
  std::thread flusher;
  {
    const std::lock_guard lock(state.flusher_mutex);
    state.owner = 0;
    flusher = std::move(state.flusher);
  }
  state.stopped.notify_all();
  if (flusher.joinable()) flusher.join();
  for (const CUpti_ActivityKind kind : kKinds) cuptiActivityDisable(kind);
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

}  // namespace ranksan::probe
