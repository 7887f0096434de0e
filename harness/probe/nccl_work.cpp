#include "harness/probe/nccl_work.hpp"

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace ranksan::probe {
namespace {

using WorkNCCL = c10d::ProcessGroupNCCL::WorkNCCL;

struct Opened : WorkNCCL {
  static EndEvent end_event(const c10d::Work& work) {
    const auto* nccl = dynamic_cast<const WorkNCCL*>(&work);
    if (nccl == nullptr) return std::nullopt;
    const auto& event = nccl->*&Opened::ncclEndEvent_;
    return event && event->isCreated() ? event : nullptr;
  }
};

const bool kAdded = add_end_event_reader(Opened::end_event);

}  // namespace
}  // namespace ranksan::probe
