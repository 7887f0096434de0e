// The CUDA runtime's device management.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstring>

#include "cupti.hpp"
#include "delays.hpp"
#include "device.hpp"
#include "machine.hpp"

namespace ranksan::vgpu {
namespace {

// An A100's limits: the oldest generation with bf16, so that PyTorch takes its ordinary paths.
cudaDeviceProp properties_of(const Device& device) {
  cudaDeviceProp properties{};
  std::snprintf(properties.name, sizeof properties.name, "%s", kGpuName);
  std::memcpy(properties.uuid.bytes, gpu_uuid(device.gpu).data(), sizeof properties.uuid.bytes);
  properties.pciBusID = gpu_pci_bus(device.gpu);
  properties.totalGlobalMem = machine().gpu_memory;
  properties.major = kCapabilityMajor;
  properties.minor = kCapabilityMinor;
  properties.multiProcessorCount = 108;
  properties.warpSize = 32;
  properties.maxThreadsPerBlock = properties.maxThreadsDim[0] = properties.maxThreadsDim[1] = 1024;
  properties.maxThreadsDim[2] = 64;
  properties.maxGridSize[0] = INT32_MAX;
  properties.maxGridSize[1] = properties.maxGridSize[2] = 65535;
  properties.maxThreadsPerMultiProcessor = 2048;
  properties.maxBlocksPerMultiProcessor = 32;
  properties.regsPerBlock = properties.regsPerMultiprocessor = 65536;
  properties.sharedMemPerBlock = 48 << 10;
  properties.sharedMemPerBlockOptin = 163 << 10;
  properties.sharedMemPerMultiprocessor = 164 << 10;
  properties.l2CacheSize = 40 << 20;
  properties.memoryBusWidth = 5120;
  properties.unifiedAddressing = properties.canMapHostMemory = properties.hostRegisterSupported = 1;
  properties.concurrentKernels = properties.streamPrioritiesSupported = 1;
  return properties;
}

int attribute_of(const cudaDeviceProp& properties, cudaDeviceAttr attribute) {
  require(attribute > 0);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return properties.major;
    case cudaDevAttrComputeCapabilityMinor:
      return properties.minor;
    case cudaDevAttrMultiProcessorCount:
      return properties.multiProcessorCount;
    case cudaDevAttrWarpSize:
      return properties.warpSize;
    case cudaDevAttrMaxThreadsPerBlock:
      return properties.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return properties.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxGridDimX:
      return properties.maxGridSize[0];
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return static_cast<int>(properties.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(properties.sharedMemPerBlockOptin);
    case cudaDevAttrPciBusId:
      return properties.pciBusID;
    case cudaDevAttrUnifiedAddressing:
      return properties.unifiedAddressing;
    default:
      return 0;  // The rest are optional features, and clock rates.
  }
}

}  // namespace

extern "C" {

cudaError_t cudaDriverGetVersion(int* version) {
  return api_call([&] { output(version) = CUDA_VERSION; });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return api_call([&] { output(version) = CUDART_VERSION; });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return api_call([&] {
    output(count) = 0;
    *count = device_count();
  });
}

cudaError_t cudaGetDevice(int* ordinal) {
  return api_call([&] { output(ordinal) = current_device().ordinal; });
}

cudaError_t cudaSetDevice(int ordinal) {
  return traced_call(RANKSAN_TRACED(cudaSetDevice, v3020, ordinal), [&] { set_current_device(ordinal); });
}

cudaError_t cudaInitDevice(int ordinal, unsigned, unsigned) {
  return api_call([&] { device_at(ordinal).open_context(); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return api_call([&] { output(properties) = properties_of(device_at(ordinal)); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return api_call([&] { output(value) = attribute_of(properties_of(device_at(ordinal)), attribute); });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int ordinal) {
  return api_call([&] { std::snprintf(text, size, "%s", gpu_pci_text(device_at(ordinal).gpu).c_str()); });
}

// Without peer access, PyTorch copies between GPUs with cudaMemcpyPeerAsync rather than a kernel.
cudaError_t cudaDeviceCanAccessPeer(int* can_access, int ordinal, int peer) {
  return api_call([&] {
    device_at(ordinal);
    device_at(peer);
    output(can_access) = 0;
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) { return set_last_error(cudaErrorPeerAccessUnsupported); }

cudaError_t cudaDeviceSynchronize() {
  return traced_call(CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020, "cudaDeviceSynchronize", nullptr, [] {
    for (const Marker& end : active_device().stream_ends()) wait_on_host(end);
    check_deferred_errors();
  });
}

// As on a GPU that no profiler watches.
cudaError_t cudaProfilerStart() { return cudaSuccess; }
cudaError_t cudaProfilerStop() { return cudaSuccess; }

}  // extern "C"
}  // namespace ranksan::vgpu
