#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "harness/os/descriptor.hpp"
#include "harness/supervisor/forced_timeouts.hpp"
#include "harness/supervisor/local/idle_watch.hpp"
#include "harness/supervisor/local/inspector.hpp"
#include "harness/symbols/resolver.hpp"
#include "harness/trace/read/reader.hpp"
#include "harness/trace/write/writer.hpp"

namespace ranksan::supervisor {

/// Keeps a live job's traces in memory, and adds what can be seen only from outside its processes.
/// That goes to a trace of its own too, so the job can be judged again later.
class Observer {
 public:
  explicit Observer(const std::filesystem::path& trace_folder, os::Descriptor notes = make_notes());
  /// They are in memory, since one thing that they must be able to say is that the disk is full.
  static os::Descriptor make_notes();

  const std::shared_ptr<trace::Job>& job() const { return reader_.job(); }
  /// Where the job's processes may append a line that has no trace to go in.
  static std::filesystem::path path_of(int notes);
  int notes() const { return notes_.get(); }

  void add(trace::Fact fact);
  /// A fact about one process.
  void add(pid_t pid, trace::Fact fact);
  /// Runs a part of the supervisor's own work. If that fails, the verdict gets a gap and the job runs on. Returns the
  /// gap's reason, the first time.
  std::optional<std::string> shielded(const std::function<void()>& work);
  /// Brings the job up to now. Returns whether it did anything since the last call.
  bool update();
  void finish();
  /// All of its ranks must be this node's. Each round times out once.
  void force_timeouts(const ForcedTimeouts& timeouts);
  /// The last of those, or zero.
  int round() const { return round_; }

  /// `reaped` has the wait statuses of this process's children that have ended.
  void note_ended(const std::map<pid_t, int>& reaped);
  /// One for each process with a trace. It becomes readable when that process ends.
  std::vector<int> descriptors() const;
  bool has_living_rank() const { return !living_ranks().empty(); }
  /// Null unless a process with a trace has this pid now.
  const trace::Process* living(pid_t pid) const { return living_.contains(pid) ? latest_with(pid) : nullptr; }
  /// As IdleWatch's, and Reader's.
  trace::Nanos last_active() const { return idle_watch_.last_active(); }
  std::uint64_t largest_read() const { return reader_.largest_read(); }

  /// Measures what these ranks use from the first call on, and stops when there are none. With `inspect`, it
  /// records that, and their stacks.
  void look(const std::vector<int>& pids, bool inspect);
  void look(const std::vector<const trace::Process*>& ranks, bool inspect);

 private:
  std::vector<pid_t> living_ranks() const;
  void read_notes();
  void take_killed(const trace::Gone& gone);
  void add_gone(trace::Gone gone);
  trace::Process* latest_with(pid_t pid) const;
  std::optional<trace::Gone> reaping_of(const trace::Process& process) const;

  std::filesystem::path traces_;
  std::optional<trace::Writer> writer_;  ///< Empty if there is no room for it. The job runs all the same.
  trace::Reader reader_;
  os::Descriptor notes_;
  off_t notes_read_ = 0;
  symbols::Resolver resolver_;
  Inspector inspector_;
  IdleWatch idle_watch_;
  std::map<pid_t, os::Descriptor> living_;
  std::map<pid_t, trace::Gone> reaped_;  ///< By this process, or by one of the job.
  /// Which pid was sent which signal, and the child whose failure the sender had seen before.
  std::map<std::pair<pid_t, int>, pid_t> signalled_;
  std::size_t processes_seen_ = 0;
  int round_ = 0;
  bool has_failed_ = false;
  bool changed_ = false;  ///< Since the last update().
};

}  // namespace ranksan::supervisor
