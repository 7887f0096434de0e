#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "harness/supervisor/announcer.hpp"
#include "harness/supervisor/local/gpu_memory.hpp"
#include "harness/supervisor/local/launcher.hpp"
#include "harness/supervisor/local/observer.hpp"
#include "harness/supervisor/local/signals.hpp"
#include "harness/supervisor/supervisor.hpp"

namespace ranksan::supervisor {

/// The processes that this supervisor starts: the whole job, or one node's part of it. It judges nothing.
class LocalJob {
 public:
  /// Starts nothing. The command has its parts. `launch` need only say which node this is.
  LocalJob(const os::Command& command, const std::filesystem::path& traces, const WatchOptions& options,
           const Listener& listener, trace::Launch launch = {});
  /// Throws if the command cannot be started.
  void start();

  const trace::Job& job() const { return *observer_.job(); }
  Observer& observer() { return observer_; }
  /// As Observer's, with a notice of the failure.
  void shielded(const std::function<void()>& work);

  /// Sleeps until something ends, or for a tick, and reads what is new. Records the end if it has come.
  /// Returns whether the processes did anything.
  bool tick();
  /// Records that the supervisor ends the job, unless it has ended.
  void stop(trace::Nanos time);
  /// The same, for a job that is sound and need not go on.
  void shorten();
  /// How many signals have asked the job to stop.
  int interruptions() const { return interruptions_; }
  /// After the end: kills the processes of a job that was stopped.
  void close();

 private:
  void notice(const std::string& text) const;
  void end(const char* how, int status, trace::Nanos time = trace::now());
  void wait_and_reap();
  void dismiss_abandoned_ranks();
  bool has_leftovers(int status);
  bool have_ranks_succeeded() const;

  const WatchOptions& options_;
  const Listener& listener_;
  Observer observer_;
  os::Command command_;
  GpuMemoryWatch gpu_memory_{command_.environment};
  trace::Launch launch_;
  std::optional<Launcher> launcher_;
  Signals signals_{command_.arguments};  ///< Its thread uses the launcher.
  trace::Nanos tick_ = 0;
  trace::Nanos ranks_ended_at_ = 0;
  trace::Nanos dismissed_at_ = 0;
  int interruptions_ = 0;
  int interruptions_at_end_ = 0;
  bool waiting_told_ = false;
};

}  // namespace ranksan::supervisor
