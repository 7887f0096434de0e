#pragma once

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace ranksan::probe {

/// Tells the supervisor why a process has no trace. One write, so that lines of several processes stay whole.
inline void note_gap(std::string_view what, std::string_view why) noexcept {
  const char* path = std::getenv("RANKSAN_NOTES");
  const int file = path != nullptr ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
  if (file < 0) return;
  const auto part = [](std::string_view text) { return iovec{const_cast<char*>(text.data()), text.size()}; };
  const iovec line[] = {part("gap: "), part(what), part(": "), part(why), part("\n")};
  [[maybe_unused]] const auto written = writev(file, line, std::size(line));
  close(file);
}

}  // namespace ranksan::probe
