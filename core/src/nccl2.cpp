// For PyTorch 2.16 and later, which have only their second implementation of NCCL groups.
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>

#include "backends.hpp"

namespace ranksan::detail {

void add_nccl(c10d::ProcessGroup& process_group, const GroupState& group,
              const c10::intrusive_ptr<c10d::Store>& store) {
  using Nccl = c10d::nccl2::ProcessGroupNCCL;
  // A back end that is added to a bound group connects at once, and core's connect in their first collective.
  process_group.setBoundDeviceId(std::nullopt);
  process_group.setBackend(at::kCUDA, c10d::ProcessGroup::NCCL,
                           make_backend<Nccl>(group, store, Nccl::Options::create()));
  process_group.setBoundDeviceId(group.device);
}

}  // namespace ranksan::detail
