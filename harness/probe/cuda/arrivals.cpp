#include "harness/probe/cuda/arrivals.hpp"

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>

#include <map>

#include "harness/probe/cuda/fingerprints.hpp"
#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/training/schedule.hpp"

namespace ranksan::probe {
namespace {

using Event = std::shared_ptr<at::cuda::CUDAEvent>;

/// Puts a GPU's events on the host's clock. An event is seen up to a poll's pause after it happened, but the time
/// between two is exact, so the one that was seen soonest dates them all.
class GpuClock {
 public:
  trace::Nanos time_of(const Event& event) {
    // Twice what a quartz may be off.
    constexpr double kDrift = 1e-4;
    trace::Nanos time = trace::now();
    if (float milliseconds = 0;
        last_ && cudaEventElapsedTime(&milliseconds, last_->event(), event->event()) == cudaSuccess) {
      const double elapsed = 1e6 * milliseconds;
      time = std::min(time, last_time_ + static_cast<trace::Nanos>(elapsed + kDrift * std::abs(elapsed)));
    }
    last_ = event;
    return last_time_ = time;
  }

 private:
  Event last_;
  trace::Nanos last_time_ = 0;
};

struct Places {
  std::mutex mutex;
  std::uint32_t pass = 0;  ///< How many forwards and backwards have begun.
  std::map<std::uint32_t, std::uint32_t> by_group;
};

bool is_timed(const trace::Activity& collective) {
  auto& places = per_process<Places>();
  const std::lock_guard lock(places.mutex);
  const std::uint32_t pass = collective.progress.forwards + collective.progress.backwards;
  if (std::exchange(places.pass, pass) != pass) places.by_group.clear();
  return is_collective_sampled(++places.by_group[collective.group]);
}

}  // namespace

void time_arrival(const trace::Activity& collective) {
  const trace::Op op = collective.signature.op;
  if (collective.progress.backwards == 0 || op == trace::Op::kBarrier || trace::is_point_to_point(op) ||
      !is_timed(collective))
    return;
  const OwnCudaCalls own;
  const c10::Device gpu(c10::kCUDA, collective.device);
  if (is_being_captured(gpu)) return;
  const c10::cuda::CUDAGuard device(gpu);
  const auto event = std::make_shared<at::cuda::CUDAEvent>(cudaEventDefault);
  event->record();
  when_reached(gpu.index(), event->event(), [event, id = collective.id](bool failed) {
    if (failed) return;
    // Only the poller comes here.
    const trace::Nanos time = per_process<std::map<int, GpuClock>>()[event->device_index()].time_of(event);
    trace::Activity started{
        .type = trace::ActivityType::kStarted, .id = id, .history = static_cast<std::uint64_t>(time)};
    record(started);
  });
}

}  // namespace ranksan::probe
