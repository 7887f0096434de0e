#include "harness/checks/numerics/tolerance.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ranksan::checks::numerics {
namespace {

using ErrorMember = Error TensorErrors::*;

// A tensor with fewer elements than its sketch has numbers gives a poor estimate of its own noise, and gets the margin
// twice.
constexpr double kFewElements = 2 * Sketch::kFrequencies;

double median(std::vector<double> values, double otherwise) {
  if (values.empty()) return otherwise;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

bool has_size(const Error& it) { return it.size > 0 && std::isfinite(it.size); }

/// How much further the job's weights have drifted than the perturbed runs' have, though each step was within bounds.
double drift_of(const StepErrors& step, const Precision& precision) {
  double error = 0, noise = 0, size = 0;
  for (const TensorErrors& it : step.tensors) {
    if (!it.weights.present) continue;
    error = std::hypot(error, it.weights.error);
    noise = std::hypot(noise, it.weights.noise);
    size = std::hypot(size, it.weights.size);
  }
  return noise > 0 ? error / std::max(noise * precision.gain(), size * precision.coarsest) : 1;
}

/// Adam's first update is the gradient's sign, as all of Lion's are. A relative error e turns e / pi of the signs, and
/// in a small tensor the job can turn a few where neither perturbed run did. Returns the relative error of as many as
/// chance allows, or zero where even one is so rare that those runs, with their larger noise, will have shown it.
double error_of_signs(const Error& gradient, double elements) {
  const double expected = elements * gradient.error / gradient.size / std::numbers::pi;
  if (expected < std::pow(kMargin, -4)) return 0;
  return 2 * std::sqrt((expected + kMargin * std::sqrt(expected) + 2) / elements);
}

void tolerate_stage(std::deque<StepErrors>& window, std::size_t index, ErrorMember stage,
                    const std::vector<Pair>& pairs, const Precision& precision, double weight_roundoff) {
  std::vector<TensorErrors>& tensors = window[index].tensors;
  std::vector<double> relative(pairs.size()), scale(pairs.size()), absolute(pairs.size()), all_relative, all_scale;
  double total = 0, of_an_element = 0;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    for (const StepErrors& step : window) {
      const Error& it = step.tensors[i].*stage;
      if (!has_size(it)) continue;
      relative[i] = std::max(relative[i], it.noise / it.size);
      absolute[i] = std::max(absolute[i], it.noise);
      scale[i] = std::max(scale[i], it.scale_noise);
    }
    const Error& own = tensors[i].*stage;
    if (!has_size(own)) continue;
    all_relative.push_back(relative[i]);
    all_scale.push_back(scale[i]);
    total = std::hypot(total, own.size);
    of_an_element = std::max(of_an_element, own.noise / std::sqrt(pairs[i].elements));
  }
  const double usual = median(all_relative, 0), usual_scale = median(all_scale, 0);
  // Where differences grow, each run has a factor of its own by chance. Unbounded, a fault could excuse itself.
  const double drift = drift_of(window[index], precision);
  const double factor = kMargin * precision.gain() * std::fmin(std::fmax(1, drift), kMargin);
  // A kink that only the perturbed runs crossed takes them far away. The job may yet cross one, but that is no
  // multiple.
  const double scale_factor = factor * std::fmin(1, kMargin * kMargin * drift);
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    Error& own = tensors[i].*stage;
    const bool is_small = pairs[i].elements < kFewElements;
    const double noise =
        std::max({own.noise, own.size > 0 ? own.size * std::max(relative[i], usual) : 0,
                  is_small ? kMargin * std::max(absolute[i], of_an_element * std::sqrt(pairs[i].elements)) : 0});
    // An update is known only as well as the weights that it is added to. A gradient that should be zero is what
    // rounding leaves of terms like the others'.
    const double rounding = stage == &TensorErrors::update ? 2 * weight_roundoff * tensors[i].weights.size
                                                           : kMargin * std::min(precision.coarsest, kFloat32) * total;
    own.is_noisy = precision.gain() * std::max(relative[i], usual) * kMargin * kMargin > 1;
    own.tolerance = std::max({factor * noise, precision.least_tolerance() * own.size, rounding});
    own.scale_tolerance = is_small
                              ? INFINITY
                              : std::max({scale_factor * std::max(scale[i], usual_scale), kMargin * precision.coarsest,
                                          std::sqrt(std::min(precision.coarsest, kFloat32)), rounding / own.size});
  }
}

/// Noise of over a sixteenth comes of single events, such as a sample that is routed to another expert. The
/// job may have had one that neither perturbed run had. It would touch only some tensors.
void allow_for_single_events(std::vector<TensorErrors>& tensors, ErrorMember stage) {
  const auto differing = std::ranges::count_if(tensors, [](const Error& it) { return it.error > it.tolerance; }, stage);
  if (2 * differing > std::ranges::count_if(tensors, has_size, stage)) return;
  for (TensorErrors& tensor : tensors) {
    if (Error& it = tensor.*stage; it.is_noisy) it.tolerance *= kMargin;
  }
}

}  // namespace

double Precision::gain() const { return reference > 0 ? perturbation(coarsest) / perturbation(reference) : 1; }

// Units that cross a kink add the root of the roundoff. The noise of a finer reference has none of that to scale up.
double Precision::least_tolerance() const { return std::sqrt(coarsest) * (coarsest > reference ? kMargin : 1); }

Sharpness tolerate(std::deque<StepErrors>& window, std::size_t index, const std::vector<Pair>& pairs,
                   const Precision& precision) {
  StepErrors& step = window[index];
  double weight_roundoff = 0;
  for (const RunStep* run : {&step.runs.reference, &step.runs.job}) {
    for (const Step& rank : run->ranks) weight_roundoff = std::max(weight_roundoff, rank.weight_roundoff);
  }
  for (const ErrorMember stage : {&TensorErrors::gradient, &TensorErrors::update})
    tolerate_stage(window, index, stage, pairs, precision, weight_roundoff);

  std::vector<double> tolerances, visible;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    auto& [weights, gradient, update, after, rate, reference_rate] = step.tensors[i];
    // What the last step left has passed already.
    const TensorErrors* last =
        index > 0 && window[index - 1].tensors[i].weights.present ? &window[index - 1].tensors[i] : nullptr;
    const double noise = kMargin * precision.gain() * weights.noise;
    weights.tolerance = last != nullptr ? noise + 2 * (last->error_after + weight_roundoff * weights.size)
                                        : kMargin * noise + std::sqrt(precision.coarsest) * weights.size;
    weights.scale_tolerance = INFINITY;
    // Such as that of a key's bias, which is zero on paper. It is no estimate of anything, and Adam scales it up.
    if (gradient.size <= std::max(gradient.error, gradient.noise) && gradient.error > 0) {
      if (gradient.size <= gradient.noise) gradient.tolerance *= kMargin;
      update.tolerance = update.scale_tolerance = INFINITY;
    }
    if (!has_size(gradient)) continue;
    update.tolerance = std::max(update.tolerance, update.size * error_of_signs(gradient, pairs[i].elements));
    tolerances.push_back(gradient.tolerance / gradient.size);
    // Doubled, its present error would be the residual.
    visible.push_back(
        std::min(tolerances.back(), std::max(gradient.scale_tolerance, 2 * kMargin * gradient.error / gradient.size)));
  }
  for (const ErrorMember stage : {&TensorErrors::gradient, &TensorErrors::update})
    allow_for_single_events(step.tensors, stage);
  const bool is_finite = std::ranges::all_of(
      step.tensors, [](const TensorErrors& it) { return std::isfinite(it.gradient.size + it.update.size); });
  return {median(tolerances, 0), is_finite && median(visible, 0) < 1};
}

}  // namespace ranksan::checks::numerics
