#include "harness/supervisor/supervisor.hpp"

#include <poll.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "harness/checks/judge.hpp"
#include "harness/supervisor/instrumentation.hpp"
#include "harness/supervisor/launcher.hpp"
#include "harness/supervisor/observer.hpp"
#include "harness/supervisor/signals.hpp"
#include "harness/trace/secrets.hpp"

namespace ranksan::supervisor {
namespace {

using trace::End;
using trace::kSecond;
using trace::Nanos;

// Waking up costs more than reading does, so a job that moves is looked at less often.
constexpr int kBusyTickMilliseconds = 400, kQuietTickMilliseconds = 100;
constexpr Nanos kStallNotice = 10 * kSecond;

class Watch {
 public:
  Watch(const Command& command, const std::filesystem::path& traces, const WatchOptions& options,
        const Listener& listener)
      : options_(options),
        observer_(traces),
        announcer_(listener, options.policy.suppressions),
        launch_{trace::now(),
                trace::without_secrets(command.arguments),
                std::filesystem::current_path() / command.directory,
                options.virtual_gpus,
                static_cast<Nanos>(options.stall_timeout * kSecond),
                options.share_gpu},
        launcher_(instrumented(command, traces, observer_.notes_path(), options), options.ranks) {
    observer_.add(launch_);
  }

  checks::RunResult run() {
    while (!job().end) tick();
    if (job().end->how == End::kInterrupted) wait_for_job_to_stop();
    // After a success, what still runs is a daemon that the job meant to leave.
    if (job().end->how == End::kExited && job().end->status == 0) {
      launcher_.release();
    } else {
      launcher_.end_job();
    }
    observer_.finish();
    auto findings = checks::judge(job()).findings;
    announcer_.tell(findings, job().time, true);
    return checks::conclude(observer_.job(), std::move(findings), options_.policy);
  }

 private:
  const trace::Job& job() const { return *observer_.job(); }
  void end(const char* how, int status, Nanos time = trace::now()) { observer_.add(End{how, time, status}); }

  /// Sleeps until something ends, or for a tick. Returns a signal that asks the job to stop, or zero.
  int wait_and_reap() {
    std::vector<pollfd> events = {{signals_.descriptor(), POLLIN, 0}};
    for (const int descriptor : observer_.descriptors()) events.push_back({descriptor, POLLIN, 0});
    poll(events.data(), events.size(), moving_ ? kBusyTickMilliseconds : kQuietTickMilliseconds);
    int stop = 0;
    while (const auto signal = signals_.next()) {
      if (signal->number != SIGCHLD && !signal->from_terminal) launcher_.forward(signal->number);
      if (signal->asks_to_stop()) stop = signal->number;
    }
    observer_.note_ended(launcher_.reap());
    return stop;
  }

  void tick() {
    if (const int signal = wait_and_reap()) return end(End::kInterrupted, 128 + signal);
    const bool changed = observer_.update();
    if (changed) last_change_ = job().time;
    // While ranks still start, each must be seen before it can die.
    moving_ = changed && !job().processes.empty() && job().time - job().processes.back().start.time > 2 * kSecond;
    // A script may leave its ranks running in the background.
    if (const auto status = launcher_.status(); status && !observer_.has_living_rank())
      return end(End::kExited, *status);
    if (const auto status = launcher_.abandoned_status(); status && options_.kill) return end(End::kExited, *status);

    // While the job moves, judging takes a thousandth of a core. Once it is quiet, there is nothing to disturb.
    const bool quiet = job().time - last_change_ >= kSecond / 2;
    if (job().time - last_judged_ < (quiet ? 4 * judging_cost_ : std::min(1000 * judging_cost_, 10 * kSecond))) return;
    last_judged_ = trace::now();
    checks::Judgement judgement = checks::judge(job());
    judging_cost_ = trace::now() - last_judged_;
    if (look_at_stall(judgement)) {
      observer_.update();
      judgement = checks::judge(job());
    }
    if (judgement.waiting && judgement.waiting->duration >= kStallNotice && !judgement.waiting->overdue &&
        !std::exchange(stall_told_, true)) {
      announcer_.tell_waiting(*judgement.waiting, launch_.stall_timeout);
    }
    announcer_.tell(judgement.findings, job().time, false);
    if (options_.kill && std::ranges::any_of(judgement.findings, &checks::Finding::hangs))
      end(End::kStopped, 0, job().time);
  }

  /// Takes stacks once for the notice, and once more for the finding. Returns whether it did.
  bool look_at_stall(const checks::Judgement& judgement) {
    const auto& waiting = judgement.waiting;
    if (!waiting || waiting->duration < stall_duration_) {
      if (stall_told_) announcer_.notice("the job is moving again");
      observer_.stop_measuring();
      stall_told_ = false;
      looks_ = 0;
    }
    stall_duration_ = waiting ? waiting->duration : 0;
    if (!waiting) return false;
    std::vector<int> pids;
    for (const trace::Process* suspect : waiting->suspects) pids.push_back(suspect->start.pid);
    observer_.begin_measuring(pids);
    const int due = waiting->overdue ? 2 : waiting->duration >= kStallNotice ? 1 : 0;
    if (due <= looks_) return false;
    looks_ = due;
    observer_.inspect(pids);
    return true;
  }

  // The job may want to save its state. A second signal ends it at once.
  void wait_for_job_to_stop() {
    const Nanos began = trace::now();
    for (bool told = false; !launcher_.status() && wait_and_reap() == 0;) {
      if (trace::now() - began > 2 * kSecond && !std::exchange(told, true)) {
        announcer_.notice("waiting for the job to stop; interrupt again to end it now");
      }
    }
  }

  const WatchOptions& options_;
  Signals signals_;
  Observer observer_;
  Announcer announcer_;
  trace::Launch launch_;
  Launcher launcher_;
  Nanos last_change_ = 0;
  Nanos last_judged_ = 0;
  Nanos judging_cost_ = 0;
  Nanos stall_duration_ = 0;
  int looks_ = 0;
  bool moving_ = false;
  bool stall_told_ = false;
};

}  // namespace

checks::RunResult watch(const Command& command, const OutFolder& out, const WatchOptions& options,
                        const Listener& listener) {
  if (std::isnan(options.stall_timeout)) throw std::invalid_argument("--stall-timeout must be a number of seconds");
  return Watch(command, out.fresh_trace_folder(), options, listener).run();
}

bool was_interrupted(const checks::RunResult& result) {
  return result.job->end && result.job->end->how == End::kInterrupted;
}

}  // namespace ranksan::supervisor
