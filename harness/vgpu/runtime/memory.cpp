#include "memory.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <cstdint>
#include <map>
#include <mutex>

#include "../services.hpp"
#include "errors.hpp"
#include "machine.hpp"

namespace ranksan::vgpu {
namespace {

struct Regions {
  std::mutex mutex;
  std::map<uintptr_t, Region> by_start;
};

Regions& regions() {
  static Regions* const all = [] {
    // A forked loader worker asks is_device_memory too, so it must not inherit the lock held.
    const auto unlock = [] { regions().mutex.unlock(); };
    pthread_atfork([] { regions().mutex.lock(); }, unlock, unlock);
    return new Regions;
  }();
  return *all;
}

uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

void add_region(const Region& region) {
  const std::lock_guard lock(regions().mutex);
  regions().by_start[address(region.start)] = region;
}

std::optional<Region> find_region(const void* pointer) {
  const std::lock_guard lock(regions().mutex);
  auto next = regions().by_start.upper_bound(address(pointer));
  if (next == regions().by_start.begin()) return std::nullopt;
  const auto& [start, region] = *--next;
  if (address(pointer) - start >= region.size) return std::nullopt;
  return region;
}

Region remove_region(const void* start, cudaMemoryType type, cudaError_t otherwise) {
  const std::lock_guard lock(regions().mutex);
  const auto found = regions().by_start.find(address(start));
  require(found != regions().by_start.end() && found->second.type == type, otherwise);
  return regions().by_start.extract(found).mapped();
}

void charge(Device& device, size_t size) {
  size_t allocated = device.allocated_bytes;
  do {
    require(size <= machine().gpu_memory - allocated, cudaErrorMemoryAllocation);
  } while (!device.allocated_bytes.compare_exchange_weak(allocated, allocated + size));
}

void refund(Device& device, size_t size) { device.allocated_bytes -= size; }

void* map_pages(size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

bool is_device_memory(const void* pointer) {
  const auto region = find_region(pointer);
  return region && region->type == cudaMemoryTypeDevice;
}

}  // namespace ranksan::vgpu
