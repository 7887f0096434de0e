// How NVML, in any process, learns which processes of a job have a context on a virtual GPU. Each holds an empty
// file in memory whose name says so, which needs no cleaning up however the process ends.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <string>

namespace ranksan::vgpu {

// A forked child inherits the file, but not the context, so the name has the pid.
inline std::string listing_name(int gpu, pid_t pid) {
  const char* job = std::getenv("RANKSAN_VGPU_NOTES");
  return "ranksan-context-" + std::to_string(std::hash<std::string_view>()(job ? job : "")) + "-" +
         std::to_string(gpu) + "-" + std::to_string(pid) + ".";
}

inline void list_own_context(int gpu) { memfd_create(listing_name(gpu, getpid()).c_str(), MFD_CLOEXEC); }

}  // namespace ranksan::vgpu
