#include "backends.hpp"

#include <sched.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace ranksan::detail {
namespace {

// Threads that start in this scope inherit SCHED_BATCH: they get their usual share of the CPU, but do not
// preempt another thread when they wake. A policy that the user chose is left alone.
class NoWakeUpPreemption {
 public:
  NoWakeUpPreemption() : changed_(sched_getscheduler(0) == SCHED_OTHER && set_policy(SCHED_BATCH)) {}
  NoWakeUpPreemption(const NoWakeUpPreemption&) = delete;
  ~NoWakeUpPreemption() {
    if (changed_) set_policy(SCHED_OTHER);
  }

 private:
  static bool set_policy(int policy) {
    const sched_param parameters{};
    return sched_setscheduler(0, policy, &parameters) == 0;
  }

  bool changed_;
};

}  // namespace

c10::intrusive_ptr<c10d::ProcessGroup> make_process_group(const GroupState& group,
                                                          const c10::intrusive_ptr<c10d::Store>& store) {
  using c10d::ProcessGroup;
  using Gloo = c10d::ProcessGroupGloo;

  const c10::intrusive_ptr<c10d::Store> own_store = c10::make_intrusive<c10d::PrefixStore>(group.name, store);
  auto result = c10::make_intrusive<ProcessGroup>(own_store, group.rank, static_cast<int>(group.ranks.size()));
  if (group.device.is_cuda()) result->setBoundDeviceId(group.device);

  if (group.backend == Backend::nccl) {
    result->setDefaultBackend(ProcessGroup::NCCL);
    add_nccl(*result, group, own_store);
  } else {
    // Gloo's socket thread spins while another thread holds a connection's lock. Where cores are few, a waking
    // thread often preempts the holder, and a whole time slice is spun away.
    const NoWakeUpPreemption for_gloos_threads;
    const auto gloo = make_backend<Gloo>(group, own_store, Gloo::Options::create_default(group.timeout));
    // A rank that went on, and ended the group at once, would break the connections that another is still making.
    if (own_store->add("connected", 1) == std::ssize(group.ranks)) own_store->set("all connected", std::string("yes"));
    own_store->wait({"all connected"}, group.timeout);
    result->setDefaultBackend(ProcessGroup::GLOO);
    result->setBackend(at::kCPU, ProcessGroup::GLOO, gloo);
    result->setBackend(at::kCUDA, ProcessGroup::GLOO, gloo);
  }
  result->setGroupName(group.name);
  result->setGroupDesc(group.name == "0" ? "default_pg" : "undefined");
  return result;
}

}  // namespace ranksan::detail
