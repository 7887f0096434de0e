// Makes libtorch's process groups. NCCL's and Gloo's headers are slow, so only one file sees each.
#pragma once

#include <chrono>
#include <string>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <vector>

#include "ranksan/group.hpp"

namespace ranksan::detail {

struct GroupState {
  std::string name;
  std::vector<int> ranks;
  int rank;
  Backend backend;
  at::Device device;
  std::chrono::milliseconds timeout;
  /// Null once the World has ended.
  c10::intrusive_ptr<c10d::ProcessGroup> process_group;
};

template <class Implementation>
c10::intrusive_ptr<c10d::Backend> make_backend(const GroupState& group, const c10::intrusive_ptr<c10d::Store>& store,
                                               c10::intrusive_ptr<typename Implementation::Options> options) {
  options->timeout = group.timeout;
  options->group_name = group.name;
  options->global_ranks_in_group.assign(group.ranks.begin(), group.ranks.end());
  return c10::make_intrusive<Implementation>(store, group.rank, static_cast<int>(group.ranks.size()),
                                             std::move(options));
}

/// In nccl.cpp, nccl2.cpp or gpu_absent.cpp, as CMake picks.
void add_nccl(c10d::ProcessGroup& process_group, const GroupState& group, const c10::intrusive_ptr<c10d::Store>& store);

/// Gloo connects here. NCCL does so in the group's first collective, or from PyTorch 2.16 on, here too.
c10::intrusive_ptr<c10d::ProcessGroup> make_process_group(const GroupState& group,
                                                          const c10::intrusive_ptr<c10d::Store>& store);

}  // namespace ranksan::detail
