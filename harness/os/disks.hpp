#pragma once

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace ranksan::os {

/// Whether the file system is known to be this machine's own.
inline bool is_local(const struct statfs& system) {
  constexpr std::uint32_t kZfs = 0x2fc12fc1, kBcachefs = 0xca451a4e;
  constexpr auto kLocal =
      std::to_array<std::uint32_t>({EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC,
                                    OVERLAYFS_SUPER_MAGIC, kZfs, kBcachefs});
  return std::ranges::count(kLocal, static_cast<std::uint32_t>(system.f_type)) > 0;
}

}  // namespace ranksan::os
