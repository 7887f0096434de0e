#pragma once

#include <filesystem>

#include "harness/supervisor/local/observer.hpp"
#include "harness/supervisor/monitor.hpp"

namespace ranksan::supervisor {

/// A job that another process, the host, starts by itself and outlives. The host may be a rank, and is never killed.
class HostedJob {
 public:
  /// Its processes record in `traces` and `notes` already. `name` stands for its command.
  HostedJob(const std::filesystem::path& traces, int notes, pid_t host, const std::vector<std::string>& name,
            trace::Nanos began, const WatchOptions& options);

  const trace::Job& job() const { return *observer_.job(); }
  /// One for each of its processes, readable once that has ended.
  std::vector<int> descriptors() const { return job().end ? std::vector<int>() : observer_.descriptors(); }
  /// Reads what is new, and acts on a job that is stuck. A failure becomes a gap of this job alone.
  void tick();
  /// If a rank still runs, the job goes on, and this is the result so far. That is not so for the `last` one.
  findings::RunResult conclude(bool last);

 private:
  void act();
  bool goes_on() const;
  bool update();
  void kill_processes();
  void wake_host();

  const pid_t host_;
  const Listener listener_;
  Observer observer_;
  Monitor monitor_;
};

}  // namespace ranksan::supervisor
