// How the preloaded library tells the probe of a process's calls on files. Any thread may make them, also in a signal
// handler or after vfork.
#pragma once

#include <sys/stat.h>

#include <atomic>

namespace ranksan::probe {

struct FileListener {
  /// `file` is negative if it failed, and errno then says why.
  void (*opened)(int folder, const char* path, int flags, int file) noexcept;
  /// `status` is null if it is not there.
  void (*looked)(const char* path, const struct stat* status) noexcept;
  void (*closing)(int file, bool has_buffered) noexcept;
  /// Before the call, which may wait, and again once it has the lock.
  void (*locking)(int file) noexcept;
};

/// In the preloaded library. Null until the probe is loaded.
extern std::atomic<const FileListener*> file_listener;

}  // namespace ranksan::probe
