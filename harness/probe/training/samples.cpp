#include "harness/probe/training/samples.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <optional>

#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/training/fingerprints.hpp"
#include "harness/probe/training/schedule.hpp"
#include "harness/probe/training/steps.hpp"

namespace ranksan::probe {
namespace {

// A GAN's step has three: the generator's, and the critic's on real and on made-up samples.
constexpr std::size_t kMostForwardsKept = 4;
// Bounds the cost of an evaluation that keeps gradients on.
constexpr int kMostForwardsRead = 256;
// More backwards than most jobs accumulate. It delays the findings of a job whose optimizer cannot be seen.
constexpr std::size_t kMostAwaitingUpdate = 64;
// A step's losses, and a job's optimizers, are a handful.
constexpr std::size_t kMostSites = 16;

/// Its parts come from the job and from a GPU in any order, so it is recorded when the last of them lets go of it.
struct Batch {
  trace::Samples samples;
  bool trained = false;

  ~Batch() {
    if (!trained || samples.rows.empty()) return;
    guarded(kTraining, [&] { keep(samples.progress.backwards + 1, samples); });
  }
};
using Batches = std::vector<std::shared_ptr<Batch>>;

/// The backwards of one accumulation come from one line and one pass. An evaluation before them does not.
using Place = std::pair<trace::SiteId, std::uint32_t>;
using Counts = std::map<trace::SiteId, int>;

struct SamplesState {
  std::mutex mutex;
  Batches forwards;
  int forwards_read = 0;
  std::optional<c10::Device> device;  ///< Where the job computes.
  std::uint64_t generators = 0;       ///< Their states as the step began. Zero if they are not known.
  std::vector<std::pair<Place, Batches>> awaiting_update;
  Place last_backward;
  Counts backwards;                          ///< Since the last update.
  std::map<trace::SiteId, Counts> previous;  ///< Those of the latest update whose last backward came from there.
  bool has_updated = false;
};

std::int64_t rows_wanted() { return rows_to_sample(progress().backwards + 1); }

void stop_waiting(SamplesState& state) {
  // A test of training often stops at the gradients.
  static const bool kIsTest = std::getenv("RANKSAN_TESTS") != nullptr;
  for (const auto& [place, batches] : std::exchange(state.awaiting_update, {})) {
    for (const auto& batch : batches) {
      batch->trained = !state.has_updated;
      batch->samples.unstepped = !kIsTest;
    }
  }
}

// Forwards on an earlier batch were abandoned, or evaluated. Without a loader, only each model's last is sure.
void drop_untrained(Batches& batches) {
  if (batches.empty()) return;
  const trace::Progress last = batches.back()->samples.progress;
  for (auto it = batches.begin(); it != batches.end(); ++it) {
    (*it)->samples.later_forwards = static_cast<int>(std::count_if(
        it + 1, batches.end(), [&](const auto& later) { return later->samples.model == (*it)->samples.model; }));
  }
  std::erase_if(batches, [&](const auto& it) {
    const trace::Progress& own = it->samples.progress;
    return own.pass != last.pass || own.batches != last.batches || (own.pass == 0 && it->samples.later_forwards > 0);
  });
}

void add_loss(const Batches& batches, const at::Tensor& loss, std::uint64_t generators_before) {
  const std::uint64_t generators = generators_before != 0 ? fingerprint_generators(loss.device()) : 0;
  if (generators == 0) return;
  for (const auto& batch : batches) batch->samples.draws = generators == generators_before ? 0 : generators;
  read_number(loss, [batches](double value) {
    for (const auto& batch : batches) batch->samples.loss = {value};
  });
}

}  // namespace

bool wants_samples() { return rows_wanted() > 0; }

void sample_forward(std::uint32_t model, const std::vector<at::Tensor>& inputs, trace::SiteId site) {
  const std::int64_t wanted = rows_wanted();
  if (wanted == 0 || inputs.empty()) return;
  auto& state = per_process<SamplesState>();
  std::unique_lock lock(state.mutex);
  if (++state.forwards_read > kMostForwardsRead) return state.forwards.clear();
  const bool first = state.forwards.empty();
  const c10::Device device = state.device.value_or(inputs.front().device());
  lock.unlock();

  const std::uint64_t generators = first ? fingerprint_generators(device) : 0;
  const auto batch = std::make_shared<Batch>();
  batch->samples = {model, progress(), site};
  const std::int64_t rows =
      fingerprint_rows(inputs, wanted, [batch](Fingerprints read) { batch->samples.rows = std::move(read); });
  if (rows == 0) return;
  count_sampled_rows(rows);

  lock.lock();
  if (first) state.generators = generators;
  state.device = device;
  if (state.forwards.size() == kMostForwardsKept) state.forwards.erase(state.forwards.begin());
  state.forwards.push_back(batch);
}

void sample_backward(const at::Tensor& loss, std::uint32_t model, trace::SiteId site) {
  auto& state = per_process<SamplesState>();
  std::unique_lock lock(state.mutex);
  const Place place = state.last_backward = {site, progress().pass};
  if (state.backwards.size() == kMostSites) state.backwards.clear();
  ++state.backwards[site];
  state.forwards_read = 0;
  Batches batches = std::exchange(state.forwards, {});
  auto generators = state.generators;
  if (loss.defined() && std::exchange(state.device, loss.device()) != loss.device()) generators = 0;
  lock.unlock();

  drop_untrained(batches);
  if (loss.defined() && !batches.empty()) {
    add_loss(batches, loss, generators);
  } else if (loss.defined() && model != 0 && wants_samples() &&
             with_traffic([](const Traffic& traffic) { return traffic.loss_is_local(); })) {
    const auto batch = batches.emplace_back(std::make_shared<Batch>());
    batch->samples = {.model = model, .progress = progress(), .site = site, .from_loss = true};
    read_number(loss, [batch](double value) { batch->samples.rows = {std::bit_cast<std::uint64_t>(value)}; });
  }
  if (batches.empty()) return;

  lock.lock();
  if (state.awaiting_update.size() == kMostAwaitingUpdate) stop_waiting(state);
  state.awaiting_update.emplace_back(place, std::move(batches));
}

void sample_update() {
  auto& state = per_process<SamplesState>();
  const std::lock_guard lock(state.mutex);
  // A long evaluation may have used up the first steps.
  if (!std::exchange(state.has_updated, true) && !wants_samples()) look_closely(progress().backwards + 1);
  if (state.previous.size() == kMostSites) state.previous.clear();
  const auto [last_site, last_pass] = state.last_backward;
  Counts& previous = state.previous[last_site];
  for (const auto& [place, batches] : std::exchange(state.awaiting_update, {})) {
    // A step may have a backward for each of its losses, as a GAN's has. Those come in every step, and equally often.
    const auto [site, pass] = place;
    const bool is_regular = previous.contains(site) && state.backwards[site] == state.backwards[last_site];
    for (const auto& batch : batches) batch->trained = pass == last_pass && (site == last_site || is_regular);
  }
  previous = std::exchange(state.backwards, {});
}

void end_samples() {
  auto& state = per_process<SamplesState>();
  const std::lock_guard lock(state.mutex);
  stop_waiting(state);
  state.forwards.clear();
}

}  // namespace ranksan::probe
