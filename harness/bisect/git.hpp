// Reads a repository's history, and checks its commits out away from the user's work.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/supervisor/environment.hpp"

namespace ranksan::bisect {

struct Commit {
  std::string hash;
  std::vector<std::string> parents;
  std::string label;  ///< The short hash and the subject.
};

struct CommitRange {
  std::vector<Commit> commits;  ///< The good end, and then parents before their children.
  std::vector<std::string> notes;
};

/// In the current directory's repository. Throws std::invalid_argument unless there are commits between the two.
CommitRange read_range(const std::string& good, const std::string& bad);

/// Drops the variables that would point git at the user's checkout from any directory, as they do in a hook.
void leave_checkout(supervisor::Environment& environment);

/// A worktree of the current directory's repository, for as long as this lives.
class Worktree {
 public:
  /// Replaces one that a killed search has left. Throws std::runtime_error if anything else has the path.
  Worktree(const std::filesystem::path& path, const std::string& commit);
  Worktree(const Worktree&) = delete;
  Worktree& operator=(const Worktree&) = delete;
  ~Worktree();

  const std::filesystem::path& path() const { return path_; }
  /// Ignored files stay, so that builds are incremental. Throws std::runtime_error.
  void check_out(const std::string& commit) const;

 private:
  /// A file that says whose worktree this is. It lies in git's own folder, where no job will meet it.
  std::optional<std::filesystem::path> mark() const;
  void remove() const;

  std::filesystem::path path_;
};

}  // namespace ranksan::bisect
