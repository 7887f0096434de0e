// Looks for NaN and Inf in each step's inputs, loss and gradients, and once it has seen one, in the weights.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "harness/trace/format/activity.hpp"

namespace ranksan::probe::non_finite {

void look_at_inputs(const std::vector<at::Tensor>& inputs, trace::SiteId site);
/// Call before the backward is counted. The loss may be undefined.
void begin_backward(const at::Tensor& loss, trace::SiteId site);
/// Call before the collective reduces it.
void look_at_gradients(const at::Tensor& tensor, const trace::Activity& collective);
void note_optimizer();
void note_update(trace::SiteId site);

enum class Moment { kBackwardBegan, kUpdateEnded, kEnd };
/// Seldom true. The caller then gives the weights to `look_at_weights`.
bool wants_weights(Moment moment);
void look_at_weights(Moment moment, std::vector<std::string> names, const std::vector<at::Tensor>& weights);

}  // namespace ranksan::probe::non_finite
