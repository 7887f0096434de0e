#include "backends.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace ranksan::detail {
namespace {

template <class Implementation>
c10::intrusive_ptr<c10d::Backend> make_backend(const GroupState& group, const c10::intrusive_ptr<c10d::Store>& store,
                                               c10::intrusive_ptr<typename Implementation::Options> options) {
  options->timeout = group.timeout;
  options->group_name = group.name;
  options->global_ranks_in_group.assign(group.ranks.begin(), group.ranks.end());
  return c10::make_intrusive<Implementation>(store, group.rank, static_cast<int>(group.ranks.size()),
                                             std::move(options));
}

}  // namespace

c10::intrusive_ptr<c10d::ProcessGroup> make_process_group(const GroupState& group,
                                                          const c10::intrusive_ptr<c10d::Store>& store) {
  using c10d::ProcessGroup;
  using Gloo = c10d::ProcessGroupGloo;
  using Nccl = c10d::ProcessGroupNCCL;

  const c10::intrusive_ptr<c10d::Store> own_store = c10::make_intrusive<c10d::PrefixStore>(group.name, store);
  auto result = c10::make_intrusive<ProcessGroup>(own_store, group.rank, static_cast<int>(group.ranks.size()));
  if (group.device.is_cuda()) result->setBoundDeviceId(group.device);

  if (group.backend == Backend::nccl) {
    result->setDefaultBackend(ProcessGroup::NCCL);
    result->setBackend(at::kCUDA, ProcessGroup::NCCL, make_backend<Nccl>(group, own_store, Nccl::Options::create()));
  } else {
    const auto gloo = make_backend<Gloo>(group, own_store, Gloo::Options::create_default(group.timeout));
    result->setDefaultBackend(ProcessGroup::GLOO);
    result->setBackend(at::kCPU, ProcessGroup::GLOO, gloo);
    result->setBackend(at::kCUDA, ProcessGroup::GLOO, gloo);
  }
  result->setGroupName(group.name);
  result->setGroupDesc(group.name == "0" ? "default_pg" : "undefined");
  return result;
}

}  // namespace ranksan::detail
