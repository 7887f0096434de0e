// The kernels that PyTorch launches outside any operator: those of TORCH_NCCL_NAN_CHECK and torch.cuda._sleep.
#pragma once

#include <driver_types.h>

#include <string_view>

namespace ranksan::vgpu {

// Queues the kernel of that demangled name, or returns false if it is another.
bool launch_known_kernel(std::string_view name, void** arguments, cudaStream_t stream);

}  // namespace ranksan::vgpu
