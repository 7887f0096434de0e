// Which addresses are device memory, and which are pinned. Both are ordinary memory of this process.
#pragma once

#include <driver_types.h>

#include <cstddef>
#include <optional>

#include "device.hpp"

namespace ranksan::vgpu {

struct Region {
  void* start;
  size_t size;
  cudaMemoryType type;
  int device;
};

void add_region(const Region& region);
std::optional<Region> find_region(const void* pointer);
// `start` must be the start of a region of this type.
Region remove_region(const void* start, cudaMemoryType type, cudaError_t otherwise = cudaErrorInvalidValue);

// Counts bytes against the GPU's size.
void charge(Device& device, size_t size);
void refund(Device& device, size_t size);

// Pages cost the host nothing until they are touched.
void* map_pages(size_t size);

}  // namespace ranksan::vgpu
