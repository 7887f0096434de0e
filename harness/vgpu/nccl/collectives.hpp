#pragma once

#include "fabric.hpp"

namespace ranksan::vgpu {

// Returns when this rank's part is done. If the ranks disagree on the signature, it waits for the abort.
void run_collective(Fabric& fabric, const Operation& operation);

}  // namespace ranksan::vgpu
