// All that core needs of CUDA. CMake picks gpu_cuda.cpp, or gpu_absent.cpp for a CPU-only PyTorch.
#pragma once

#include <c10/core/Device.h>

#include <string>

namespace ranksan::detail {

/// Opens no context.
int gpu_count();
c10::DeviceIndex current_gpu();
void select_gpu(c10::DeviceIndex gpu);
/// The same in every process that sees this GPU, under whatever index.
std::string gpu_identity(c10::DeviceIndex gpu);

}  // namespace ranksan::detail
