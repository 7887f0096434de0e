// Where RankSan's other parts are, relative to the running program.
#pragma once

#include <filesystem>

namespace ranksan::supervisor {

inline std::filesystem::path installation_prefix() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}
inline std::filesystem::path library_folder() { return installation_prefix() / "lib/ranksan"; }
inline std::filesystem::path share_folder() { return installation_prefix() / "share/ranksan"; }
/// The Python whose PyTorch RankSan was built against.
inline std::filesystem::path own_python() { return RANKSAN_PYTHON; }

}  // namespace ranksan::supervisor
