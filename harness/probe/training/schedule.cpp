#include "harness/probe/training/schedule.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "harness/probe/runtime/recorder.hpp"

namespace ranksan::probe {
namespace {

// Most faults are there from the start, and a small overlap of shards shows only among many rows.
constexpr std::uint32_t kFirstSteps = 512;
constexpr std::int64_t kFirstRows = 32768, kMostRows = 512;
// Later, a few steps in a row are sampled in each period. These trade the cost, a sixteenth of the start's, against
// the shortest fault that is seen.
constexpr std::uint32_t kPeriod = 64, kStepsInPeriod = 4;
constexpr std::int64_t kLaterRows = 64;
// So a fault that lasts shows within a thirty-second of the run so far.
constexpr std::uint32_t kPeriodsKeptPerDoubling = 32;
// With one row in a batch, it takes so many periods to tell that batches are identical.
constexpr std::uint32_t kPeriodsHeld = 8;
// Dates an early divergence to within a quarter of the run so far.
constexpr std::uint32_t kDigestsPerDoubling = 4;
// After a load: as many rows as in the held periods, and the three comparisons that show a difference to last.
constexpr std::uint32_t kCloseSteps = kPeriodsHeld * kStepsInPeriod, kCloseDigests = 3;
// A job may load a state in every step, as for a target network.
constexpr int kMostCloseLooks = 64;
// A step leaves the caches cold, and then one fact takes several times as long to encode as the next. A rank that is
// killed loses the samples that wait, so those of the very first steps do not.
constexpr std::uint32_t kPromptSteps = 64;
constexpr std::size_t kFactsAtOnce = 8;

struct Held {
  std::mutex mutex;
  std::deque<std::pair<std::uint32_t, trace::Fact>> facts;  ///< With their periods.
  std::vector<trace::Fact> waiting;
  bool ended = false;

  void record_waiting() {
    for (const trace::Fact& fact : std::exchange(waiting, {})) record(fact);
  }
};

std::atomic<std::int64_t> sampled_rows;
std::atomic<std::uint32_t> close_from;
std::atomic<int> close_looks;

bool is_close(std::uint32_t step, std::uint32_t steps) { return close_from != 0 && step - close_from < steps; }

/// Every number at first, and then `per_doubling` of them between one power of two and the next.
bool is_spaced(std::uint32_t number, std::uint32_t per_doubling) {
  return number % std::max(std::bit_floor(number) / per_doubling, 1U) == 0;
}

}  // namespace

std::int64_t rows_to_sample(std::uint32_t step) {
  if (step <= kFirstSteps && sampled_rows < kFirstRows) return kMostRows;
  return is_in_period(step) || is_close(step, kCloseSteps) ? kLaterRows : 0;
}

bool is_in_period(std::uint32_t step) { return step % kPeriod < kStepsInPeriod; }

void count_sampled_rows(std::int64_t rows) { sampled_rows += rows; }

bool is_digest_due(std::uint32_t step) {
  return step % kPeriod == 0 || is_spaced(step, kDigestsPerDoubling) || is_close(step, kCloseDigests);
}

bool is_collective_sampled(std::uint32_t place) {
  // Each look is a few launches. This takes all buckets of a DDP model of up to 100 million floats, and a sixteenth of
  // the hundreds of collectives that a sharded one has.
  constexpr std::uint32_t kFirst = 16;
  return place <= kFirst || place % kFirst == 0;
}

void look_closely(std::uint32_t from_step) {
  if (!is_close(from_step, kCloseSteps) && ++close_looks <= kMostCloseLooks) close_from = from_step;
}

void keep(std::uint32_t step, trace::Fact fact) {
  const std::uint32_t period = step / kPeriod;
  const bool close = is_close(step, kCloseSteps);
  auto& held = per_process<Held>();
  const std::lock_guard lock(held.mutex);
  if (!held.ended && !close && !is_spaced(period, kPeriodsKeptPerDoubling)) {
    std::erase_if(held.facts, [&](const auto& it) { return it.first + kPeriodsHeld <= period; });
    return void(held.facts.emplace_back(period, std::move(fact)));
  }
  const bool may_wait = std::holds_alternative<trace::Samples>(fact) && step > kPromptSteps && step < kFirstSteps;
  held.waiting.push_back(std::move(fact));
  if (held.ended || close || !may_wait || held.waiting.size() == kFactsAtOnce) held.record_waiting();
}

void end_schedule() {
  auto& held = per_process<Held>();
  const std::lock_guard lock(held.mutex);
  held.ended = true;
  held.record_waiting();
  for (const auto& [period, fact] : std::exchange(held.facts, {})) record(fact);
}

void reset_schedule() {
  sampled_rows = close_from = close_looks = 0;
  auto& held = per_process<Held>();
  const std::lock_guard lock(held.mutex);
  held.ended = false;
  held.facts.clear();
  held.waiting.clear();
}

}  // namespace ranksan::probe
