#include "harness/probe/training/non_finite.hpp"

#include <bit>
#include <deque>
#include <map>

#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/cuda/producers.hpp"
#include "harness/probe/training/fingerprints.hpp"
#include "harness/probe/training/models.hpp"
#include "harness/probe/training/schedule.hpp"
#include "harness/probe/training/values.hpp"

namespace ranksan::probe::non_finite {
namespace {

using trace::NonFinite;

// A megabyte of floats. NaN that a layer's backward has passed on fills whole rows of every earlier gradient.
constexpr std::int64_t kMostOfReduction = 1 << 18;
// More steps than the host runs ahead of a GPU.
constexpr std::size_t kMostRemembered = 64;
// To read all weights may take a tenth of a step. A job that discards a NaN in every step pays that once in so many.
constexpr std::uint32_t kStepsForEachLook = 64;

struct Sighting {
  NonFinite fact;
  std::uint32_t updates = 0;  ///< Before it.
  std::shared_ptr<Producers> producers;
};

struct Input {
  std::uint32_t step = 0;
  Values values = 0;
  trace::SiteId site = 0;
};

/// Results come from a GPU some steps late, on another thread.
struct State {
  std::mutex mutex;
  std::uint32_t updates = 0;
  bool has_optimizer = false;
  trace::SiteId update_site = 0;
  std::uint32_t reductions = 0, reductions_before = 0;  ///< In this step, and in the last.

  std::deque<Input> inputs;  ///< Only those that were not finite.
  std::map<Values, std::uint32_t> steps_with;
  std::map<std::uint32_t, Sighting> sightings;  ///< By their updates, the first of each. The weights may have them.
  bool unchecked = false;                       ///< There has been no look since the last of them.
  bool spoilt = false;
  std::uint32_t looks = 0;
};

auto with_state(auto use) {
  auto& state = per_process<State>();
  const std::lock_guard lock(state.mutex);
  return use(state);
}

// Masks have -inf in most steps, and some models take NaN for a missing value.
const Input* odd_input(State& state, std::uint32_t step) {
  const auto found = std::ranges::find(state.inputs, step, &Input::step);
  if (found == state.inputs.end()) return nullptr;
  const std::uint32_t count = state.steps_with[found->values];
  return 2 * count <= step || (count == 1 && found->values != kMinusInf) ? &*found : nullptr;
}

void note(Sighting sighting, Values values) {
  NonFinite& fact = sighting.fact;
  fact.nan = (values & kNan) != 0;
  with_state([&](State& state) {
    if (state.spoilt) return;
    if (const Input* input = odd_input(state, fact.step))
      fact = {.stage = NonFinite::kInput, .step = fact.step, .nan = (input->values & kNan) != 0, .site = input->site};
    state.unchecked = true;
    if (state.sightings.size() == kMostRemembered) state.sightings.erase(state.sightings.begin());
    const auto [known, is_new] = state.sightings.try_emplace(sighting.updates, sighting);
    if (std::pair(fact.step, fact.reduction) < std::pair(known->second.fact.step, known->second.fact.reduction))
      known->second = sighting;
  });
}

/// `updates` and `step` are those of the moment at which the weights were read.
void judge(const std::string& weight, bool nan, std::uint32_t updates, std::uint32_t step, bool is_settled) {
  auto found = with_state([&](State& state) -> std::optional<Sighting> {
    if (weight.empty()) {
      // Another optimizer may yet step on the same gradients.
      if (is_settled) state.sightings.erase(state.sightings.begin(), state.sightings.lower_bound(updates));
      return std::exchange(state.spoilt, false) ? std::optional(Sighting()) : std::nullopt;
    }
    if (state.spoilt || state.sightings.empty()) return std::nullopt;
    state.spoilt = true;
    Sighting first = std::exchange(state.sightings, {}).begin()->second;
    if (first.updates >= updates) first.fact = {.stage = NonFinite::kUpdate, .step = step, .nan = nan};
    first.fact.weight = weight;
    first.fact.weight_step = step;
    first.fact.update_site = state.update_site;
    return first;
  });
  if (!found) return;
  if (found->producers) describe(*found->producers, found->fact);
  record(trace::Detail(std::move(found->fact)));
}

}  // namespace

void look_at_inputs(const std::vector<at::Tensor>& inputs, trace::SiteId site) {
  if (std::ranges::none_of(inputs, can_classify)) return;
  classify(inputs, [input = Input{progress().backwards + 1, 0, site}](const std::vector<Values>& all) mutable {
    for (const Values values : all) input.values |= values;
    if (input.values == 0) return;
    with_state([&](State& state) {
      if (!state.inputs.empty() && state.inputs.back().step == input.step) return;
      if (state.inputs.size() == kMostRemembered) state.inputs.pop_front();
      state.inputs.push_back(input);
      ++state.steps_with[input.values];
    });
  });
}

void begin_backward(const at::Tensor& loss, trace::SiteId site) {
  const std::uint32_t step = progress().backwards + 1;
  if (std::has_single_bit(step)) record(trace::Detail(trace::NumbersChecked{step}));
  const std::uint32_t updates = with_state([&](State& state) {
    // A new world has a trace of its own.
    if (step == 1) {
      state.sightings.clear();
      state.spoilt = false;
    }
    if (state.reductions > 0) state.reductions_before = std::exchange(state.reductions, 0);
    return state.has_optimizer ? state.updates : ++state.updates;
  });
  if (!can_classify(loss)) return;
  const auto then = [sighting = Sighting{{.stage = NonFinite::kLoss, .step = step, .site = site},
                                         updates,
                                         find_producers(loss)}](Values values) {
    if (values != 0) return note(sighting, values);
    // The job may have gone back to a checkpoint.
    with_state([](State& state) { state.unchecked |= state.spoilt; });
  };
  if (loss.numel() == 1) return read_number(loss, [then](double value) { then(values_of(value)); });
  classify({loss}, [then](const std::vector<Values>& values) { then(values.front()); }, kMostOfReduction);
}

void look_at_gradients(const at::Tensor& tensor, const trace::Activity& collective) {
  if (!can_classify(tensor) || tensor.numel() == 1) return;
  const auto [place, is_last, updates] = with_state([](State& state) {
    ++state.reductions;
    return std::tuple(state.reductions, state.reductions == state.reductions_before, state.updates);
  });
  if (tensor.is_cuda() && !is_last && !is_collective_sampled(place)) return;
  Sighting sighting{{.stage = NonFinite::kGradient,
                     .step = collective.progress.backwards,
                     .reduction = place,
                     .site = collective.site},
                    updates,
                    find_producers(tensor)};
  classify(
      {tensor},
      [sighting, is_now = tensor.is_cpu()](const std::vector<Values>& values) mutable {
        if (values.front() == 0) return;
        if (is_now &&
            with_state([](State& state) { return !state.sightings.contains(state.updates) && !state.spoilt; }))
          sighting.fact.parameter = last_non_finite_gradient();
        note(sighting, values.front());
      },
      kMostOfReduction);
}

void note_optimizer() {
  with_state([](State& state) { state.has_optimizer = true; });
}

void note_update(trace::SiteId site) {
  with_state([&](State& state) {
    state.has_optimizer = true;
    state.update_site = site;
    ++state.updates;
  });
}

bool wants_weights(Moment moment) {
  if (moment == Moment::kEnd && progress().backwards > 0) settle_gpu_events();
  return with_state([&](State& state) {
    if (moment == Moment::kEnd) return state.spoilt || !state.sightings.empty();
    if (state.looks >= kStepsForEachLook + progress().backwards / kStepsForEachLook) return false;
    return state.unchecked || (!state.sightings.empty() && state.sightings.begin()->first < state.updates);
  });
}

void look_at_weights(Moment moment, std::vector<std::string> names, const std::vector<at::Tensor>& weights) {
  const std::uint32_t updates = with_state([&](State& state) {
    ++state.looks;
    state.unchecked = false;
    return state.updates + (moment == Moment::kEnd && !state.has_optimizer ? 1 : 0);
  });
  const std::uint32_t step = progress().backwards - (moment == Moment::kBackwardBegan ? 1 : 0);
  classify(weights, [=, names = std::move(names)](const std::vector<Values>& values) {
    // A parameter may begin with -inf, as a CRF's forbidden transitions do.
    const auto spoilt = std::ranges::find_if(values, [](Values it) { return (it & (kNan | kPlusInf)) != 0; });
    const bool found = spoilt != values.end();
    judge(found ? names[spoilt - values.begin()] : "", found && (*spoilt & kNan) != 0, updates, step,
          moment != Moment::kUpdateEnded);
  });
}

}  // namespace ranksan::probe::non_finite
