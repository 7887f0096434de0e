// The virtual machine's GPUs, as the environment describes them. Asking opens nothing.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace ranksan::vgpu {

inline constexpr int kMaxGpus = 64;
inline constexpr const char* kGpuName = "RankSan virtual GPU";
inline constexpr int kCapabilityMajor = 8;
inline constexpr int kCapabilityMinor = 0;

struct Machine {
  int gpu_count = 0;
  size_t gpu_memory = 0;
  size_t stream_seed = 0;  // Zero: streams are not delayed.
};

// Read once. A bad value is explained on stderr and leaves the machine without GPUs.
const Machine& machine();

std::array<char, 16> gpu_uuid(int gpu);
std::string gpu_uuid_text(int gpu);
int gpu_pci_bus(int gpu);
std::string gpu_pci_text(int gpu);

// The GPUs that a value of CUDA_VISIBLE_DEVICES selects, by CUDA's rules: the list ends at the first
// entry that names no GPU, and a GPU named twice empties it.
std::vector<int> select_gpus(std::string_view list, int gpu_count);

}  // namespace ranksan::vgpu
