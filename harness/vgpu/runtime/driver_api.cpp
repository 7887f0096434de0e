// The part of the CUDA driver that PyTorch calls directly.
#include "driver_api.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "device.hpp"

namespace ranksan::vgpu {
namespace {

cudaError_t missing_entry_point() {
  return refuse("a CUDA driver call beyond devices, contexts and memory", "run on real GPUs");
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned flags) {
  try {
    require(flags == 0);
    device_count();
    return CUDA_SUCCESS;
  } catch (const CudaError& error) {
    return static_cast<CUresult>(error.code);
  }
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  const auto code = static_cast<cudaError_t>(error);
  *text = is_known_error(code) ? describe_error(code) : nullptr;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  return driver_call([&] { output(count) = device_count(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return driver_call([&] { output(device) = device_at(ordinal).ordinal; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return static_cast<CUresult>(cudaDeviceGetAttribute(value, static_cast<cudaDeviceAttr>(attribute), device));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return driver_call([&] {
    *flags = 0;
    *active = device_at(device).has_context();
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return driver_call([&] { output(context) = device_at(device).open_context().context(); });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return driver_call([&] { output(context) = current_context(); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return driver_call([&] { context ? set_current_device(Device::of(context).ordinal) : unbind_context(); });
}

// PyTorch looks up every driver function that it might use, and insists on finding each.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  static void* const self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  *function = dlsym(self, name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(&missing_entry_point);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace ranksan::vgpu
