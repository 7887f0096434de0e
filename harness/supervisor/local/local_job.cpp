#include "harness/supervisor/local/local_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/os/processes.hpp"
#include "harness/supervisor/local/crash_guard.hpp"
#include "harness/supervisor/local/instrumentation.hpp"

namespace ranksan::supervisor {
namespace {

using trace::End;
using trace::kSecond;
using trace::Nanos;

// Waking up costs more than reading does, so a job that moves is looked at less often.
constexpr Nanos kBusyTick = kSecond / 5, kQuietTick = kSecond / 10, kShortestTick = kSecond / 200;
// Time for the other ranks to fail in the same way, or to show what they wait for.
constexpr Nanos kFailureGrace = 3 * kSecond / 2;
// Between torchrun's SIGTERM and its SIGKILL.
constexpr Nanos kShutdownGrace = 30 * kSecond;
// A loader's worker looks for its parent every 5 s.
constexpr Nanos kOrphanTime = 6 * kSecond;
constexpr int kCannotStartStatus = 127;

}  // namespace

LocalJob::LocalJob(const os::Command& command, const std::filesystem::path& traces, const WatchOptions& options,
                   const Listener& listener, trace::Launch launch)
    : options_(options),
      listener_(listener),
      observer_(traces),
      command_(instrumented(command, traces, Observer::path_of(observer_.notes()), options)),
      launch_(describe_launch(command, options, std::move(launch))) {}

void LocalJob::start() {
  launch_.time = trace::now();
  observer_.add(launch_);
  try {
    launcher_.emplace(command_, options_.ranks);
  } catch (const std::system_error&) {
    end(End::kExited, kCannotStartStatus);
    throw;
  }
  remember_for_crash(launcher_->state(), observer_.notes());
  signals_.pass_to([this](int signal) { launcher_->forward(signal); });
}

void LocalJob::notice(const std::string& text) const {
  if (listener_.notice) listener_.notice(text);
}

void LocalJob::shielded(const std::function<void()>& work) {
  if (const auto failure = observer_.shielded(work)) notice(*failure);
}

void LocalJob::end(const char* how, int status, Nanos time) {
  if (!job().end) observer_.add(End{how, time, status});
}

void LocalJob::stop(Nanos time) { end(End::kStopped, 0, time); }

void LocalJob::shorten() {
  observer_.update();
  end(End::kShortened, 0);
}

void LocalJob::wait_and_reap() {
  for (const Signals::Interruption& signal : signals_.wait(observer_.descriptors(), tick_)) {
    ++interruptions_;
    if (options_.disposable) end(End::kInterrupted, 128 + signal.number, signal.time);
    if (!job().end) observer_.add(trace::Interruption{signal.time});
  }
  const auto ended = launcher_->reap();
  if (!ended.empty()) remember_for_crash(launcher_->state(), observer_.notes());
  observer_.note_ended(ended);
}

bool LocalJob::tick() {
  bool changed = false;
  shielded([&] { wait_and_reap(); });
  const Nanos last_tick = std::exchange(tick_, kQuietTick);
  shielded([&] {
    changed = observer_.update();
    for (const trace::GpuMemory& fact : gpu_memory_.look(job())) observer_.add(fact.pid, fact);
    if (!changed || job().end || job().processes.empty()) return;
    // While ranks still start, each must be seen before it can die.
    if (job().time - job().processes.back().start.time > 2 * kSecond) tick_ = kBusyTick;
    // A quarter of a ring in each tick leaves room for a late one.
    const auto read = static_cast<Nanos>(std::max<std::uint64_t>(observer_.largest_read(), 1));
    tick_ = std::clamp(last_tick * (trace::kRingCapacity / 4) / read, kShortestTick, tick_);
  });
  if (job().end) return changed;
  if (options_.kill) shielded([&] { dismiss_abandoned_ranks(); });
  // A script may leave its ranks running in the background.
  const auto status = launcher_->status();
  if (!status || observer_.has_living_rank()) {
    ranks_ended_at_ = 0;
  } else if (!has_leftovers(*status)) {
    const bool interrupted = interruptions_ > 0 && (*status != 0 || !have_ranks_succeeded());
    end(interrupted ? End::kInterrupted : End::kExited, *status);
  }
  return changed;
}

// As torchrun does, but not to ranks that go on working or are saving their state.
void LocalJob::dismiss_abandoned_ranks() {
  const auto since = launcher_->abandoned_since();
  if (!since) return;
  if (options_.disposable) {
    if (trace::now() - *since >= kFailureGrace) end(End::kExited, launcher_->state().status);
    return;
  }
  const Nanos idle = trace::now() - std::max({*since, observer_.last_active(), dismissed_at_});
  if (idle < (dismissed_at_ == 0 ? kFailureGrace : kShutdownGrace)) return;
  launcher_->forward(std::exchange(dismissed_at_, trace::now()) == 0 ? SIGTERM : SIGKILL);
}

// Whoever waits for this process may end all that is left as soon as it exits.
bool LocalJob::has_leftovers(int status) {
  if (ranks_ended_at_ == 0) {
    ranks_ended_at_ = trace::now();
    interruptions_at_end_ = std::max(interruptions_, 1);
  }
  if (options_.disposable) return false;
  const std::vector<pid_t> left = launcher_->processes();
  const Nanos waited = trace::now() - ranks_ended_at_;
  // The signal that ended the job, or a wrapper around it, may not have reached this process yet.
  if (interruptions_ == 0 && waited < kSignalSpread && (status != 0 || !left.empty())) return true;
  // After a success, what still runs is a daemon that the job meant to leave.
  if (status == 0 && interruptions_ == 0) return false;
  const bool has_pytorch = std::ranges::any_of(left, os::uses_pytorch);
  if (interruptions_ == 0) return has_pytorch && waited < kOrphanTime;
  if (left.empty() || (!has_pytorch && interruptions_ > interruptions_at_end_)) return false;
  if (waited > 2 * kSecond && !std::exchange(waiting_told_, true)) {
    notice(fmt::format("waiting for the job's last processes, such as {} (pid {}); interrupt again to leave them",
                       os::status_of(left.front()).value_or(os::ProcessStatus()).name, left.front()));
  }
  return true;
}

bool LocalJob::have_ranks_succeeded() const {
  const auto& signals = job().nodes.front().interruptions;
  const auto ran_then = [&](const trace::Process& it) {
    return it.join && (!it.gone || it.gone->time > signals.front() - kSecond);
  };
  const auto succeeded = [](const trace::Process& it) {
    return it.gone && (it.gone->wait_status == 0 || (it.gone->wait_status < 0 && it.finish && it.finish->status == 0));
  };
  return !signals.empty() &&
         std::ranges::all_of(job().processes, [&](const auto& it) { return !ran_then(it) || succeeded(it); });
}

void LocalJob::close() {
  const End& end = *job().end;
  if (end.how == End::kStopped || end.how == End::kShortened || (options_.disposable && end.status != 0))
    launcher_->end_job();
  shielded([&] { observer_.finish(); });
}

}  // namespace ranksan::supervisor
