#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>

#include "harness/trace/descriptor.hpp"

namespace ranksan::supervisor {

struct FolderInUse : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The folder that a command writes to, locked against other commands for as long as this lives.
class OutFolder {
 public:
  /// Makes it if need be. The nodes of a job have it `shared`. Throws FolderInUse, or std::runtime_error.
  explicit OutFolder(const std::filesystem::path& path, bool shared = false);

  const std::filesystem::path& path() const { return path_; }
  /// The absolute path of the folder for traces. Removes an earlier run's, and nothing else.
  std::filesystem::path fresh_trace_folder() const;
  /// Those of an earlier run on one node.
  void remove_traces() const;

 private:
  std::filesystem::path path_;
  trace::Descriptor lock_;
};

/// Calls `use` with `ranksan-out`, or for as long as it throws FolderInUse with `ranksan-out-2` and so on.
auto in_first_free_folder(const auto& use) {
  for (int number = 1;; ++number) {
    try {
      return use(number == 1 ? "ranksan-out" : "ranksan-out-" + std::to_string(number));
    } catch (const FolderInUse&) {
      continue;
    }
  }
}

}  // namespace ranksan::supervisor
