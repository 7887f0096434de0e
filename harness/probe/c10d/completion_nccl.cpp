#include "harness/probe/c10d/completion_nccl.hpp"

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include <unordered_map>

#include "harness/probe/c10d/groups.hpp"
#include "harness/probe/c10d/nccl_work.hpp"
#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/runtime/recorder.hpp"

namespace ranksan::probe {
namespace {

using c10d::Work;
using Event = std::shared_ptr<at::cuda::CUDAEvent>;
using Ids = std::vector<std::uint64_t>;

/// By address, since holding a work would keep the job's tensors alive.
struct Works {
  struct Entry {
    Ids collectives;
    bool awaited = false;
  };
  std::mutex mutex;
  std::unordered_map<const Work*, Entry> pending;
};

struct OpenBatch {
  std::uint64_t number = 0;  ///< Zero outside a batch.
  Ids collectives;
  int device = -1;
};
thread_local OpenBatch batch;
std::atomic<std::uint64_t> batches = 0;

/// `event`, or if that is null a new one on the current stream. Null in a graph that is being captured, where an event
/// cannot be queried and nothing runs now anyway.
Event unless_captured(Event event, int device) {
  const c10::cuda::CUDAGuard guard(event ? event->device_index() : static_cast<c10::DeviceIndex>(device));
  if (c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None) return nullptr;
  if (event) return event;
  event = std::make_shared<at::cuda::CUDAEvent>();
  event->record();
  return event;
}

void forget(const Work* work, const Ids& collectives) {
  auto& works = immortal<Works>();
  const std::lock_guard lock(works.mutex);
  const auto found = works.pending.find(work);
  if (found != works.pending.end() && found->second.collectives == collectives) works.pending.erase(found);
}

void watch_end(Ids collectives, const Work* work, int device, bool barrier) {
  const EndEvent own = work != nullptr ? end_event_of(*work) : std::nullopt;
  // A blocking collective returns no work, and runs on the current stream. A blocking barrier has synchronized that.
  const Event event = (own ? *own == nullptr : barrier) ? nullptr : unless_captured(own.value_or(nullptr), device);
  const auto end = [collectives, work, event](bool failed) {
    if (work != nullptr) forget(work, collectives);
    for (const std::uint64_t id : collectives) end_collective(id, failed);
  };
  if (!event) return end(false);
  if (auto& works = immortal<Works>(); work != nullptr) {
    const std::lock_guard lock(works.mutex);
    works.pending[work] = {std::move(collectives)};
  }
  when_reached(event->device_index(), event->event(), end);
}

void watch_start(const trace::Activity& send) {
  const Event event = unless_captured(nullptr, send.device);
  if (!event) return;
  when_reached(event->device_index(), event->event(),
               [event, id = send.id](bool) { advance_collective(id, trace::ActivityType::kStarted); });
}

}  // namespace

void prepare_nccl(trace::Activity& collective, const c10d::Backend& backend) {
  const trace::Op op = collective.signature.op;
  const auto& hooked = immortal<HookedBackend>();
  // DDP's reducer waits through a future of its own.
  if (hooked.is != nullptr && hooked.is(backend) && (collective.flags & (trace::kBlocking | trace::kInBackward)) == 0)
    collective.flags |= trace::kUnwaited;
  if (op == trace::Op::kSend) collective.flags |= trace::kQueued;
  if (batch.number == 0 || !trace::is_point_to_point(op)) return;
  collective.flags |= trace::kBatched;
  collective.history = batch.number;
}

void watch_nccl(const trace::Activity& collective, const Work* work) {
  advance_collective(collective.id, trace::ActivityType::kReturned);
  const OwnCudaCalls own;
  if ((collective.flags & trace::kQueued) != 0) watch_start(collective);
  if (batch.number == 0)
    return watch_end({collective.id}, work, collective.device, collective.signature.op == trace::Op::kBarrier);
  batch.collectives.push_back(collective.id);
  batch.device = collective.device;
}

bool dump_flight_recorder(c10d::Backend& backend) {
  const auto& hooked = immortal<HookedBackend>();
  return hooked.is != nullptr && hooked.is(backend) && hooked.dump(backend);
}

void begin_batch() { batch = {++batches}; }

Ids end_batch() {
  batch.number = 0;
  return std::exchange(batch.collectives, {});
}

void watch_batch(Ids collectives, const Work* work) {
  const OwnCudaCalls own;
  if (!collectives.empty()) watch_end(std::move(collectives), work, batch.device, false);
}

Ids await(const Work& work) {
  auto& works = immortal<Works>();
  std::unique_lock lock(works.mutex);
  const auto found = works.pending.find(&work);
  if (found == works.pending.end()) return {};
  Ids collectives = found->second.collectives;
  if (std::exchange(found->second.awaited, true)) return collectives;
  lock.unlock();
  for (const std::uint64_t id : collectives) advance_collective(id, trace::ActivityType::kAwaited);
  return collectives;
}

}  // namespace ranksan::probe
