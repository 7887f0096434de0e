// The arithmetic of NCCL's reductions.
#pragma once

#include <span>

#include "operation.hpp"

namespace ranksan::vgpu {

size_t element_size(ncclDataType_t type);

void multiply(std::byte* values, size_t count, const Factor& factor);

// Combines the sources in their order, so every rank and every run gets the same bits. Floats narrower
// than 32 bits are rounded once, at the end.
void reduce(std::byte* target, std::span<const std::byte* const> sources, size_t count, ncclDataType_t type,
            ncclRedOp_t reduction);

}  // namespace ranksan::vgpu
