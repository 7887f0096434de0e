#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "../runtime/system.hpp"

namespace ranksan::vgpu {

// Gives each of the `size` callers with the same `key` the same zeroed memory file. Whoever comes first
// makes it, and hands it out over an abstract socket. Neither has a name in any file system, so a crash
// leaves nothing behind.
Descriptor share_memory(uint64_t key, int size, size_t bytes, const std::atomic<bool>& aborted);

}  // namespace ranksan::vgpu
