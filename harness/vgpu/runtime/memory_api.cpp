// The CUDA runtime's allocations and copies.
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cstring>

#include "../recorded_work.hpp"
#include "../services.hpp"
#include "cupti.hpp"
#include "delays.hpp"
#include "machine.hpp"
#include "memory.hpp"

namespace ranksan::vgpu {
namespace {

// Queued work holds bare addresses, as kernels do, so freeing waits for it, as CUDA's does.
void wait_for_device(Device& device) {
  for (const Marker& end : device.stream_ends()) wait_on_host(end);
}

void wait_for_all_devices() {
  for (int ordinal = 0; ordinal < device_count(); ++ordinal) wait_for_device(device_at(ordinal));
}

void check_direction(cudaMemcpyKind kind) {
  require(static_cast<unsigned>(kind) <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
}

// CUDA's rules: a copy to pageable memory or within the host returns when it is done, and one from pageable
// memory when the source has been staged. The others are wholly asynchronous.
void copy_in_order(void* target, const void* source, size_t size, Stream& stream) {
  if (size == 0) return;
  const RecordedWork recorded(reinterpret_cast<cudaStream_t>(&stream), target, source, size);
  if (stream.runs_at_once()) {
    std::memmove(target, source, size);
  } else if (!find_region(target) || (!is_device_memory(target) && !is_device_memory(source))) {
    stream.enqueue([=] { std::memmove(target, source, size); });
    wait_on_host(stream.end());
  } else if (!find_region(source)) {
    const auto* bytes = static_cast<const char*>(source);
    stream.enqueue([target, staged = std::vector<char>(bytes, bytes + size)] {
      std::memcpy(target, staged.data(), staged.size());
    });
  } else {
    stream.enqueue([=] { std::memmove(target, source, size); });
  }
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t size) {
  return traced_call(RANKSAN_TRACED(cudaMalloc, v3020, pointer, size), [&] {
    Device& device = active_device();
    output(pointer) = nullptr;
    if (size == 0) return;
    charge(device, size);
    *pointer = map_pages(size);
    if (*pointer == nullptr) refund(device, size);
    require(*pointer != nullptr, cudaErrorMemoryAllocation);
    add_region({*pointer, size, cudaMemoryTypeDevice, device.ordinal});
  });
}

cudaError_t cudaFree(void* pointer) {
  return traced_call(RANKSAN_TRACED(cudaFree, v3020, pointer), [&] {
    if (pointer == nullptr) {
      active_device();
      return;
    }
    const Region region = remove_region(pointer, cudaMemoryTypeDevice);
    Device& owner = device_at(region.device);
    wait_for_device(owner);
    munmap(pointer, region.size);
    refund(owner, region.size);
  });
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return api_call([&] {
    const size_t allocated = active_device().allocated_bytes;
    if (total_bytes) *total_bytes = machine().gpu_memory;
    if (free_bytes) *free_bytes = machine().gpu_memory - allocated;
  });
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned flags) {
  return traced_call(RANKSAN_TRACED(cudaHostAlloc, v3020, pointer, size, flags), [&] {
    const Device& device = active_device();
    output(pointer) = nullptr;
    if (size == 0) return;
    *pointer = map_pages(size);
    require(*pointer != nullptr, cudaErrorMemoryAllocation);
    add_region({*pointer, size, cudaMemoryTypeHost, device.ordinal});
  });
}

cudaError_t cudaMallocHost(void** pointer, size_t size) { return cudaHostAlloc(pointer, size, cudaHostAllocDefault); }

cudaError_t cudaFreeHost(void* pointer) {
  return traced_call(RANKSAN_TRACED(cudaFreeHost, v3020, pointer), [&] {
    if (pointer == nullptr) return;
    wait_for_all_devices();
    munmap(pointer, remove_region(pointer, cudaMemoryTypeHost).size);
  });
}

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned flags) {
  return traced_call(RANKSAN_TRACED(cudaHostRegister, v4000, pointer, size, flags), [&] {
    const Device& device = active_device();
    require(pointer != nullptr && size > 0);
    require(!find_region(pointer), cudaErrorHostMemoryAlreadyRegistered);
    add_region({pointer, size, cudaMemoryTypeHost, device.ordinal});
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return traced_call(RANKSAN_TRACED(cudaHostUnregister, v4000, pointer), [&] {
    wait_for_all_devices();
    remove_region(pointer, cudaMemoryTypeHost, cudaErrorHostMemoryNotRegistered);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return api_call([&] {
    current_device();  // Fails after fork.
    const auto region = find_region(pointer);
    output(attributes) = {};
    attributes->type = region ? region->type : cudaMemoryTypeUnregistered;
    attributes->device = region ? region->device : cudaInvalidDeviceId;
    if (region) attributes->devicePointer = const_cast<void*>(pointer);
    if (attributes->type != cudaMemoryTypeDevice) attributes->hostPointer = const_cast<void*>(pointer);
  });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  return traced_call(RANKSAN_TRACED(cudaMemcpyAsync, v3020, target, source, size, kind, stream), [&] {
    check_direction(kind);
    copy_in_order(target, source, size, stream_for_work(stream));
  });
}

cudaError_t cudaMemcpyPeerAsync(void* target, int to, const void* source, int from, size_t size, cudaStream_t stream) {
  return traced_call(RANKSAN_TRACED(cudaMemcpyPeerAsync, v4000, target, to, source, from, size, stream),
                     [&] { copy_in_order(target, source, size, stream_for_work(stream)); });
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t size, cudaMemcpyKind kind) {
  return traced_call(RANKSAN_TRACED(cudaMemcpy, v3020, target, source, size, kind), [&] {
    check_direction(kind);
    Stream& stream = stream_for_work(nullptr);
    copy_in_order(target, source, size, stream);
    if (!is_device_memory(target) || !is_device_memory(source)) wait_on_host(stream.end());
    check_deferred_errors();
  });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t size, cudaStream_t stream) {
  return api_call([&] { stream_for_work(stream).run([=] { std::memset(target, value, size); }); });
}

cudaError_t cudaMemset(void* target, int value, size_t size) {
  const cudaError_t error = cudaMemsetAsync(target, value, size, nullptr);
  if (error != cudaSuccess || is_device_memory(target)) return error;
  return api_call([] { wait_on_host(find_stream(nullptr).end()); });
}

}  // extern "C"
}  // namespace ranksan::vgpu
