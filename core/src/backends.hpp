// Makes libtorch's process groups. NCCL's and Gloo's headers are slow, so only backends.cpp sees them.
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

/// Gloo connects here. NCCL does so in the group's first collective.
c10::intrusive_ptr<c10d::ProcessGroup> make_process_group(const GroupState& group,
                                                          const c10::intrusive_ptr<c10d::Store>& store);

}  // namespace ranksan::detail
