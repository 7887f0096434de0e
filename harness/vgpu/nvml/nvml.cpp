// Stands in for NVIDIA's management library, which PyTorch asks before CUDA how many GPUs there are. So real
// GPUs stay hidden, and counting the virtual ones neither fixes CUDA_VISIBLE_DEVICES nor rules out fork.
// nvml.h does not come with PyTorch; a device handle here is the GPU's number plus one.
#include <cuda.h>

#include <cstdint>
#include <cstdio>

#include "../runtime/machine.hpp"

namespace ranksan::vgpu {
namespace {

enum Result { kSuccess = 0, kInvalidArgument = 2, kNotSupported = 3, kNotFound = 6, kInsufficientSize = 7 };

using Handle = intptr_t;

bool is_gpu(Handle handle) { return handle >= 1 && handle <= machine().gpu_count; }

Result give_text(Handle handle, const std::string& text, char* buffer, unsigned size) {
  if (!is_gpu(handle) || buffer == nullptr) return kInvalidArgument;
  if (text.size() >= size) return kInsufficientSize;
  std::snprintf(buffer, size, "%s", text.c_str());
  return kSuccess;
}

}  // namespace

extern "C" {

Result nvmlInit() { return kSuccess; }
Result nvmlInit_v2() { return kSuccess; }
Result nvmlInitWithFlags(unsigned) { return kSuccess; }
Result nvmlShutdown() { return kSuccess; }

const char* nvmlErrorString(Result result) {
  switch (result) {
    case kSuccess:
      return "Success";
    case kInvalidArgument:
      return "Invalid Argument";
    case kNotSupported:
      return "Not Supported";
    case kNotFound:
      return "Not Found";
    case kInsufficientSize:
      return "Insufficient Size";
  }
  return "Unknown Error";
}

Result nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = CUDA_VERSION;
  return kSuccess;
}

Result nvmlDeviceGetCount_v2(unsigned* count) {
  *count = machine().gpu_count;
  return kSuccess;
}

Result nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* handle) {
  *handle = Handle{index} + 1;
  return is_gpu(*handle) ? kSuccess : kInvalidArgument;
}

Result nvmlDeviceGetHandleByPciBusId_v2(const char* address, Handle* handle) {
  unsigned bus = 0;
  if (std::sscanf(address, "%*x:%x:", &bus) != 1) return kInvalidArgument;
  for (int gpu = 0; gpu < machine().gpu_count; ++gpu) {
    if (gpu_pci_bus(gpu) == static_cast<int>(bus)) return nvmlDeviceGetHandleByIndex_v2(gpu, handle);
  }
  return kNotFound;
}

Result nvmlDeviceGetName(Handle handle, char* name, unsigned size) { return give_text(handle, kGpuName, name, size); }

Result nvmlDeviceGetUUID(Handle handle, char* uuid, unsigned size) {
  return give_text(handle, gpu_uuid_text(static_cast<int>(handle - 1)), uuid, size);
}

// PyTorch's out-of-memory message lists these, and breaks on an error. Each process has its virtual
// GPUs' memory to itself, so there are no others to list.
Result nvmlDeviceGetComputeRunningProcesses(Handle handle, unsigned* count, void*) {
  *count = 0;
  return is_gpu(handle) ? kSuccess : kInvalidArgument;
}

Result nvmlDeviceGetMemoryInfo() { return kNotSupported; }
Result nvmlDeviceGetUtilizationRates() { return kNotSupported; }
Result nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
Result nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }

}  // extern "C"
}  // namespace ranksan::vgpu
