#pragma once

#include <span>

#include "fabric.hpp"

namespace ranksan::vgpu {

// Runs the sends and receives among a group's operations side by side, in order for each peer. A receive
// that disagrees with its send waits for the abort.
void run_transfers(Fabric& fabric, std::span<const Operation> operations);

}  // namespace ranksan::vgpu
