// The driver's virtual memory calls, on which PyTorch's expandable segments are built. An allocation
// gets its pages where it is mapped, so it cannot be mapped twice or moved.
#include <sys/mman.h>

#include <utility>

#include "driver_api.hpp"
#include "memory.hpp"

namespace ranksan::vgpu {
namespace {

constexpr size_t kGranularity = size_t{2} << 20;

struct Allocation {
  Device& device;
  size_t size;
  bool was_mapped = false;
};

void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

}  // namespace

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  *granularity = kGranularity;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t, CUdeviceptr, unsigned long long) {
  void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  *address = reinterpret_cast<CUdeviceptr>(start);
  return start == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return munmap(pointer_to(address), size) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties,
                     unsigned long long) {
  return driver_call([&] {
    Device& device = device_at(properties->location.id);
    charge(device, size);
    *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new Allocation{device, size});
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const std::unique_ptr<Allocation> allocation(reinterpret_cast<Allocation*>(handle));
  refund(allocation->device, allocation->size);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t, CUmemGenericAllocationHandle handle, unsigned long long) {
  Allocation& allocation = *reinterpret_cast<Allocation*>(handle);
  if (std::exchange(allocation.was_mapped, true)) {
    return static_cast<CUresult>(refuse("mapping one allocation twice (cuMemMap)", "run on real GPUs"));
  }
  return driver_call([&] {
    require(mprotect(pointer_to(address), size, PROT_READ | PROT_WRITE) == 0);
    add_region({pointer_to(address), size, cudaMemoryTypeDevice, allocation.device.ordinal});
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t, const CUmemAccessDesc*, size_t) {
  return find_region(pointer_to(address)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  return driver_call([&] {
    for (size_t done = 0; done < size;) done += remove_region(pointer_to(address + done), cudaMemoryTypeDevice).size;
    require(madvise(pointer_to(address), size, MADV_DONTNEED) == 0 &&
            mprotect(pointer_to(address), size, PROT_NONE) == 0);
  });
}

}  // extern "C"
}  // namespace ranksan::vgpu
