#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <thread>

#include "harness/supervisor/cluster/board.hpp"
#include "harness/supervisor/cluster/seat.hpp"
#include "harness/supervisor/out_folder.hpp"
#include "harness/trace/mirror.hpp"

namespace ranksan::supervisor {

/// While it lives, this node is part of a run: its traces are copied to the shared folder, and its pulse beats.
/// A thread does both, so that taking stacks or writing a report does not look like a death.
class Membership {
 public:
  /// Joins the job's run in `out`, or opens a new one. Throws FolderInUse if another job is running there.
  Membership(const OutFolder& out, const Seat& seat, const std::filesystem::path& traces);

  const Board& board() const { return board_; }
  const std::string& name() const { return name_; }
  /// Whether this node was the first.
  bool opened() const { return opened_; }

  /// Begins to beat, once the launch is in the traces.
  void start();
  /// Says that the local traces are whole up to this time, and whether this node's part has ended.
  void reached(trace::Nanos time, bool ended) {
    time_ = time;
    ended_ = ended;
  }
  /// Why the last copy failed. Empty if it did not.
  std::string failure() const;

 private:
  void beat();

  bool opened_ = false;
  Board board_;
  std::string name_;
  trace::Nanos period_;
  trace::Mirror mirror_;
  Pulse pulse_;
  std::atomic<trace::Nanos> time_ = 0;
  std::atomic<bool> ended_ = false;
  mutable std::mutex mutex_;
  std::string failure_;
  std::jthread thread_;
};

}  // namespace ranksan::supervisor
