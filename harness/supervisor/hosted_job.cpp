#include "harness/supervisor/hosted_job.hpp"

#include <fcntl.h>

#include <algorithm>
#include <csignal>

#include "harness/os/processes.hpp"
#include "harness/supervisor/local/instrumentation.hpp"

namespace ranksan::supervisor {

HostedJob::HostedJob(const std::filesystem::path& traces, int notes, pid_t host, const std::vector<std::string>& name,
                     trace::Nanos began, const WatchOptions& options)
    : host_(host),
      observer_(traces, os::Descriptor(fcntl(notes, F_DUPFD_CLOEXEC, 0))),
      monitor_(observer_.job(), options, listener_,
               [this](const auto& suspects, bool inspect) { observer_.look(suspects, inspect); }) {
  observer_.add(describe_launch({name}, options, {.time = began}));
}

void HostedJob::tick() {
  if (!job().end) observer_.shielded([&] { act(); });
}

void HostedJob::act() {
  Monitor::Action action = monitor_.decide(update());
  if (action.stop) {
    wake_host();
    observer_.add(trace::End{trace::End::kStopped, job().time});
    return kill_processes();
  }
  std::erase_if(action.timeouts.ranks, [&](const auto& it) { return it.pid == host_ && it.collective == 0; });
  observer_.force_timeouts(action.timeouts);
}

findings::RunResult HostedJob::conclude(bool last) {
  if (!job().end) update();
  // What is left of a hang is of no use to the next test.
  const bool hung = observer_.round() > 0;
  if (!job().end && (hung || last || !goes_on())) observer_.add(trace::End{trace::End::kExited, trace::now()});
  if (hung) kill_processes();
  if (job().end) observer_.finish();
  return monitor_.conclude();
}

// A test that fails often leaves the host in its group. That must not make one job of all later tests' ranks.
bool HostedJob::goes_on() const {
  const auto is_child = [&](const trace::Process& it) { return it.join && it.start.pid != host_; };
  const bool has_children = std::ranges::any_of(job().processes, is_child);
  return std::ranges::any_of(job().processes,
                             [&](const auto& it) { return it.join && !it.gone && is_child(it) == has_children; });
}

bool HostedJob::update() {
  const bool changed = observer_.update();
  observer_.note_ended({});
  return changed;
}

void HostedJob::kill_processes() {
  std::vector<pid_t> pids;
  for (const trace::Process& process : job().processes) {
    const pid_t pid = process.start.pid;
    if (pid == host_ || observer_.living(pid) == nullptr) continue;
    pids.push_back(pid);
    std::ranges::copy(os::descendants_of(pid), std::back_inserter(pids));
  }
  // Frozen first, so that none buries the finding under errors about the others' deaths.
  for (const int signal : {SIGSTOP, SIGKILL}) {
    for (const pid_t pid : pids) kill(pid, signal);
  }
}

// On NCCL, a rank does not notice that its peers have died.
void HostedJob::wake_host() {
  const trace::Process* host = observer_.living(host_);
  if (host == nullptr) return;
  const auto waiting = std::ranges::find_if(host->collectives, [](const auto& it) { return it.pending(); });
  if (waiting == host->collectives.end()) return;
  observer_.force_timeouts(
      {observer_.round() + 1, {{host->node, host_, waiting->id}}, "stopped", "the other ranks are ended"});
}

}  // namespace ranksan::supervisor
