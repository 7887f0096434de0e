#include "harness/supervisor/referee.hpp"

#include <algorithm>
#include <utility>

namespace ranksan::supervisor {

using trace::kSecond;

Referee::Referee(std::shared_ptr<const trace::Job> job, const WatchOptions& options, const Listener& listener,
                 Look look)
    : job_(std::move(job)),
      policy_(options.policy),
      announcer_(listener, options.policy.suppressions),
      look_(std::move(look)) {}

bool Referee::finds_hang(bool changed) {
  const trace::Nanos now = trace::now();
  if (changed) last_change_ = now;
  // While the job moves, judging takes a thousandth of a core. Once it is quiet, there is nothing to disturb.
  const bool quiet = now - last_change_ >= kSecond / 2;
  if (now - last_judged_ < (quiet ? 4 * judging_cost_ : std::min(1000 * judging_cost_, 10 * kSecond))) return false;
  last_judged_ = now;
  checks::Judgement judgement = checks::judge(*job_);
  judging_cost_ = trace::now() - now;
  if (look_at_stall(judgement.waiting)) judgement = checks::judge(*job_);
  if (judgement.waiting && judgement.waiting->duration >= kStallNotice && !judgement.waiting->overdue &&
      !std::exchange(stall_told_, true)) {
    announcer_.tell_waiting(*judgement.waiting, job_->launch.stall_timeout);
  }
  announcer_.tell(judgement.findings, job_->time, false);
  return std::ranges::any_of(judgement.findings, &checks::Finding::hangs);
}

// Takes stacks once for the notice, and once more for the finding. Returns whether it did.
bool Referee::look_at_stall(const std::optional<checks::Waiting>& waiting) {
  if (!waiting || waiting->duration < stall_duration_) {
    if (stall_told_) announcer_.notice("the job is moving again");
    look_({}, false);
    stall_told_ = false;
    looks_ = 0;
  }
  stall_duration_ = waiting ? waiting->duration : 0;
  if (!waiting) return false;
  const int due = waiting->overdue ? 2 : waiting->duration >= kStallNotice ? 1 : 0;
  const bool inspect = due > looks_;
  looks_ = std::max(looks_, due);
  look_(waiting->suspects, inspect);
  return inspect;
}

checks::RunResult Referee::conclude() {
  auto findings = checks::judge(*job_).findings;
  announcer_.tell(findings, job_->time, true);
  return checks::conclude(job_, std::move(findings), policy_);
}

}  // namespace ranksan::supervisor
