#include "harness/probe/c10d/expiry.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "harness/probe/c10d/groups.hpp"
#include "harness/probe/c10d/timeouts.hpp"
#include "harness/probe/runtime/background_thread.hpp"
#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/runtime/starvation.hpp"
#include "harness/probe/runtime/threads.hpp"

namespace ranksan::probe {
namespace {

struct ExpiryState {
  std::mutex mutex;
  std::vector<const TimedWait*> waits;
  std::atomic<bool> responding = false;
};

std::string message_of(const trace::ExpiryRequest& request) {
  return std::string("Timed out waiting for an operation that can never complete. RankSan: ") +
         request.diagnosis.data();
}

void expire(const trace::ExpiryRequest& request) {
  const auto issued = pending_collective(request.collective);
  const auto group = issued ? find_group(issued->group) : nullptr;
  if (!group) return;
  const auto lock = hold_off_expiry();
  if (!pending_collective(request.collective)) return;
  const auto& waits = per_process<ExpiryState>().waits;
  const auto wait = std::ranges::find_if(waits, [&](const TimedWait* it) { return it->covers(request.collective); });
  if (wait != waits.end()) return (*wait)->expire(message_of(request));
  time_out(*issued, *group, message_of(request));
}

void respond() {
  // A tenth of the time in which a hang is found.
  constexpr std::chrono::milliseconds kPeriod{100};
  for (std::pair<std::uint64_t, std::uint64_t> answered;; std::this_thread::sleep_for(kPeriod)) {
    guarded(kThreads, recount_threads);
    guarded(kThreads, measure_starvation);
    const trace::ExpiryRequest request = expiry_request();
    const std::pair asked(request.round, request.collective);
    if (request.round == 0 || asked == answered || trace::now() < request.due) continue;
    answered = asked;
    guarded(kCompletions, [&] { expire(request); });
  }
}

}  // namespace

void start_responder() {
  if (!per_process<ExpiryState>().responding.exchange(true)) background_thread("ranksan-expiry", respond).detach();
}

std::unique_lock<std::mutex> hold_off_expiry() { return std::unique_lock(per_process<ExpiryState>().mutex); }

std::optional<std::string> timeout_message(std::uint64_t collective) {
  const trace::ExpiryRequest request = expiry_request();
  return request.round != 0 && request.collective == collective ? std::optional(message_of(request)) : std::nullopt;
}

TimedWait::TimedWait(std::uint64_t first_collective, std::uint64_t last_collective, Expire expire)
    : first_(first_collective), last_(last_collective), expire_(std::move(expire)) {
  const auto lock = hold_off_expiry();
  per_process<ExpiryState>().waits.push_back(this);
}

TimedWait::~TimedWait() {
  const auto lock = hold_off_expiry();
  std::erase(per_process<ExpiryState>().waits, this);
}

}  // namespace ranksan::probe
