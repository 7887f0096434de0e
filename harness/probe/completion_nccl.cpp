#include "harness/probe/completion_nccl.hpp"

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include "harness/probe/gpus.hpp"
#include "harness/probe/groups.hpp"
#include "harness/probe/nccl_work.hpp"
#include "harness/probe/recorder.hpp"

namespace ranksan::probe {
namespace {

using c10d::Work;

std::shared_ptr<at::cuda::CUDAEvent> end_event(const trace::Activity& collective, const Work* work) {
  std::shared_ptr<at::cuda::CUDAEvent> event;
  if (const EndEvent own = work != nullptr ? end_event_of(*work) : std::nullopt) {
    event = *own;
    if (!event) return nullptr;
  } else if (collective.signature.op == trace::Op::kBarrier) {
    return nullptr;  // A blocking barrier has synchronized its stream.
  }
  const c10::cuda::CUDAGuard device(event ? event->device_index() : collective.device);
  // An event in a graph that is being captured cannot be queried, and the collective does not run now anyway.
  if (c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None) return nullptr;
  if (!event) {
    // A blocking collective returns no work, and runs on the current stream.
    event = std::make_shared<at::cuda::CUDAEvent>();
    event->record();
  }
  return event;
}

}  // namespace

void watch_nccl(const trace::Activity& collective, const Work* work) {
  trace::Activity returned{.type = trace::ActivityType::kReturned, .id = collective.id};
  record(returned);
  const OwnCudaCalls own;
  const auto event = end_event(collective, work);
  if (!event) return end_collective(collective.id, false);
  when_reached(event->device_index(), event->event(),
               [event, id = collective.id](bool failed) { end_collective(id, failed); });
}

}  // namespace ranksan::probe
