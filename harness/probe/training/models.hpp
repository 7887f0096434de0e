// Models: the ranks that each trains with, and whether their parameters stay equal.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "harness/probe/training/steps.hpp"

namespace ranksan::probe {

/// Without peers, they are the ranks of `group`. Without that too, they will be those of the group that turns out to
/// carry gradients. DDP's `parameters` are kept until remove_model, as its own reducer keeps them. Any other's are not,
/// since a tensor that is referred to cannot be swapped: the caller gives them to take_digest.
void add_model(trace::Model model, const std::string& group, std::vector<at::Tensor> parameters);
void remove_model(std::uint32_t model);
bool has_models();
/// The replicas are meant to differ, so they are no longer compared.
void stop_comparing(std::uint32_t model);
/// Call just after a backward begins, at a step for which a digest is due.
void take_digest(std::uint32_t model, const std::vector<at::Tensor>& parameters);
void take_gradient_digest(std::uint32_t model, const std::vector<at::Tensor>& gradients);
/// Takes the last fingerprints of one model's parameters, or with zero of every model's.
void take_closing_digest(std::uint32_t model);
/// Of DDP's parameters on the CPU, the one that is nearest the loss. Empty if none has NaN or Inf in its gradient.
std::string last_non_finite_gradient();
/// Records what was waiting for further steps.
void end_training();

/// Zero for a forward that a backward repeats, as in activation checkpointing.
SpanId begin_forward(std::uint32_t model, const std::vector<at::Tensor>& inputs, bool will_sync);
/// Zero for a backward inside a backward, as in activation checkpointing. The loss may be undefined.
SpanId begin_backward(const at::Tensor& loss);
SpanId begin_optimizer_step();

}  // namespace ranksan::probe
