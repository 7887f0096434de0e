#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "backends.hpp"

namespace ranksan::detail {

void add_nccl(c10d::ProcessGroup& process_group, const GroupState& group,
              const c10::intrusive_ptr<c10d::Store>& store) {
  using Nccl = c10d::ProcessGroupNCCL;
  process_group.setBackend(at::kCUDA, c10d::ProcessGroup::NCCL,
                           make_backend<Nccl>(group, store, Nccl::Options::create()));
}

}  // namespace ranksan::detail
