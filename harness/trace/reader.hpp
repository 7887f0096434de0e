#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "harness/trace/job.hpp"

namespace ranksan::trace {

/// Follows a folder of trace files, while they are written or afterwards. It reads rather than
/// maps them, so a file that is cut short costs evidence and not the reader's life.
class Reader {
 public:
  /// The supervisor itself passes `with_supervisor` false, and adds its own facts directly.
  explicit Reader(std::filesystem::path folder, bool with_supervisor = true);
  /// Adds the folder to `job` as a new node.
  Reader(std::filesystem::path folder, std::shared_ptr<Job> job);

  /// Adds what was written since the last call to job(). Returns whether there was anything.
  /// Throws std::runtime_error on a trace of a later format.
  bool update();
  /// Notes as gaps the files that never became traces. Call it once the writers are gone.
  void finish();

  const std::shared_ptr<Job>& job() const { return job_; }

 private:
  struct Cursor {
    Process* process = nullptr;
    std::uint64_t activities = 0;
    std::uint64_t fact_bytes = 0;
    bool opened = false;
    bool signalled = false;
    bool damaged = false;
  };
  class File;

  bool update(const std::filesystem::path& path, Cursor& cursor);
  void read_facts(const File& file, Cursor& cursor);
  void read_activities(const File& file, Cursor& cursor);
  void read_signal(const File& file, Cursor& cursor);
  void file_observations();
  Node& node() const { return job_->nodes[node_]; }
  bool is_after_end(Nanos time) const { return node().end && time > node().end->time; }

  std::filesystem::path folder_;
  bool with_supervisor_ = true;
  std::map<std::filesystem::path, Cursor> cursors_;
  std::shared_ptr<Job> job_;
  std::size_t node_;
  std::vector<Fact> observations_;  ///< The supervisor's facts about processes that have not been read yet.
};

/// Whether a trace could have this name.
bool has_trace_name(const std::filesystem::path& path);
/// Whether the file begins as a trace does.
bool is_trace(const std::filesystem::path& path);

}  // namespace ranksan::trace
