#pragma once

#include <map>
#include <optional>
#include <vector>

#include "harness/supervisor/command.hpp"
#include "harness/trace/activity.hpp"
#include "harness/trace/descriptor.hpp"

namespace ranksan::supervisor {

/// The processes of a job. Orphans fall to this process, so none escapes, whatever group or session it joins.
class Launcher {
 public:
  /// With `ranks`, starts that many copies with torchrun's variables. With zero, the command itself.
  Launcher(const Command& command, int ranks);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  /// Ends the job, unless it was released.
  ~Launcher();

  /// Collects the processes that have ended, and returns their wait statuses by pid.
  std::map<pid_t, int> reap();
  /// Sends a signal to the processes that were started here.
  void forward(int signal) const;

  /// The job's exit status, once the command has ended.
  std::optional<int> status() const;
  /// One of several ranks failed a moment ago, and it falls to the launcher to end the rest.
  std::optional<int> abandoned_status() const;

  void end_job();
  /// Leaves alone what the job left running.
  void release() { released_ = true; }

 private:
  void start_ranks(Command command, int ranks);

  std::vector<pid_t> earlier_;  ///< Children of this process that are not this job's.
  trace::Descriptor port_;
  std::vector<pid_t> running_;
  int status_ = 0;
  trace::Nanos failed_at_ = 0;
  bool released_ = false;
};

}  // namespace ranksan::supervisor
