// For PyTorch 2.16 and later, which have only their second implementation of NCCL groups.
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>

#include "backends.hpp"

namespace ranksan::detail {

void add_nccl(c10d::ProcessGroup& process_group, const GroupState& group,
              const c10::intrusive_ptr<c10d::Store>& store) {
  using Nccl = c10d::nccl2::ProcessGroupNCCL;
  // This connects at once, on the GPU that the group is bound to.
  process_group.setBackend(at::kCUDA, c10d::ProcessGroup::NCCL,
                           make_backend<Nccl>(group, store, Nccl::Options::create()));
}

}  // namespace ranksan::detail
