#include <c10/cuda/CUDAFunctions.h>

#include "gpu.hpp"

namespace ranksan::detail {

int gpu_count() { return c10::cuda::device_count(); }
c10::DeviceIndex current_gpu() { return c10::cuda::current_device(); }
void select_gpu(c10::DeviceIndex gpu) { c10::cuda::set_device(gpu); }

std::string gpu_identity(c10::DeviceIndex gpu) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, gpu));
  std::string identity;
  for (const char byte : properties.uuid.bytes) identity += std::to_string(byte) + ",";
  return identity;
}

}  // namespace ranksan::detail
