#pragma once

namespace ranksan::vgpu {

// Loads the library that runs PyTorch's operators, once libtorch is in the process.
void load_operators();

}  // namespace ranksan::vgpu
