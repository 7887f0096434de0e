#pragma once

#include <filesystem>

#include "harness/supervisor/announcer.hpp"
#include "harness/supervisor/gpu_memory.hpp"
#include "harness/supervisor/launcher.hpp"
#include "harness/supervisor/observer.hpp"
#include "harness/supervisor/signals.hpp"
#include "harness/supervisor/supervisor.hpp"

namespace ranksan::supervisor {

/// The processes that this supervisor starts: the whole job, or one node's part of it. It judges nothing.
class LocalJob {
 public:
  /// Starts nothing. The command has its parts. `launch` need only say which node this is.
  LocalJob(const Command& command, const std::filesystem::path& traces, const WatchOptions& options,
           trace::Launch launch = {});
  /// Throws if the command cannot be started.
  void start();

  const trace::Job& job() const { return *observer_.job(); }
  Observer& observer() { return observer_; }

  /// Sleeps until something ends, or for a tick, and reads what is new. Records the end if it has come.
  /// Returns whether the processes did anything.
  bool tick();
  /// Records that the supervisor ends the job, unless it has ended.
  void stop(trace::Nanos time);
  /// How many signals have asked the job to stop.
  int interruptions() const { return interruptions_; }
  /// Passes on an interruption that another node had.
  void interrupt();
  /// After the end: leaves no process that must not stay.
  void close(const Announcer& announcer);

 private:
  void end(const char* how, int status, trace::Nanos time = trace::now());
  /// Returns a signal that asks the job to stop, or zero.
  int wait_and_reap();

  const WatchOptions& options_;
  Observer observer_;
  Command command_;
  GpuMemoryWatch gpu_memory_{command_.environment};
  trace::Launch launch_;
  Signals signals_;
  std::optional<Launcher> launcher_;
  int interruptions_ = 0;
  bool interrupted_ = false;
  bool moving_ = false;
};

}  // namespace ranksan::supervisor
