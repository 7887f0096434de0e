// The fused cells that LSTM and GRU use on a GPU without cuDNN.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>

#include "substitutes.hpp"

namespace ranksan::vgpu {
namespace {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;

Tensor plus_bias(const Tensor& gates, const MaybeTensor& bias) { return is_given(bias) ? gates + *bias : gates; }

// The workspace holds the four activated gates.
std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& cell,
                                             const MaybeTensor& input_bias, const MaybeTensor& hidden_bias) {
  const Tensor workspace = plus_bias(input_gates, input_bias) + plus_bias(hidden_gates, hidden_bias);
  const auto gates = workspace.chunk(4, 1);
  const Tensor &admit = gates[0].sigmoid_(), &keep = gates[1].sigmoid_();
  const Tensor &candidate = gates[2].tanh_(), &emit = gates[3].sigmoid_();
  const Tensor next_cell = keep * cell + admit * candidate;
  return {emit * next_cell.tanh(), next_cell, workspace};
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const MaybeTensor& hidden_gradient,
                                                      const MaybeTensor& cell_gradient, const Tensor& cell,
                                                      const Tensor& next_cell, const Tensor& workspace, bool has_bias) {
  if (!is_given(hidden_gradient) && !is_given(cell_gradient)) return {};
  const auto gates = workspace.chunk(4, 1);
  const Tensor &admit = gates[0], &keep = gates[1], &candidate = gates[2], &emit = gates[3];
  const Tensor squashed = next_cell.tanh();
  const Tensor from_hidden = is_given(hidden_gradient) ? *hidden_gradient : at::zeros_like(cell);
  const Tensor into_cell = plus_bias(at::tanh_backward(from_hidden * emit, squashed), cell_gradient);
  const Tensor for_gates =
      at::cat({at::sigmoid_backward(into_cell * candidate, admit), at::sigmoid_backward(into_cell * cell, keep),
               at::tanh_backward(into_cell * admit, candidate), at::sigmoid_backward(from_hidden * squashed, emit)},
              1);
  return {for_gates, into_cell * keep, has_bias ? for_gates.sum(0) : Tensor()};
}

// The workspace holds the three activated gates, the old state, and the state's part of the candidate.
std::tuple<Tensor, Tensor> gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& state,
                                    const MaybeTensor& input_bias, const MaybeTensor& hidden_bias) {
  const auto input = plus_bias(input_gates, input_bias).chunk(3, 1);
  const auto hidden = plus_bias(hidden_gates, hidden_bias).chunk(3, 1);
  const Tensor reset = (input[0] + hidden[0]).sigmoid_();
  const Tensor keep = (input[1] + hidden[1]).sigmoid_();
  const Tensor candidate = (input[2] + reset * hidden[2]).tanh_();
  return {candidate + keep * (state - candidate), at::cat({reset, keep, candidate, state, hidden[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& gradient, const Tensor& workspace,
                                                                     bool has_bias) {
  const auto saved = workspace.chunk(5, 1);
  const Tensor &reset = saved[0], &keep = saved[1], &candidate = saved[2], &state = saved[3], &from_state = saved[4];
  const Tensor for_candidate = at::tanh_backward(gradient * (1 - keep), candidate);
  const Tensor for_reset = at::sigmoid_backward(for_candidate * from_state, reset);
  const Tensor for_keep = at::sigmoid_backward(gradient * (state - candidate), keep);
  const Tensor for_input = at::cat({for_reset, for_keep, for_candidate}, 1);
  const Tensor for_hidden = at::cat({for_reset, for_keep, for_candidate * reset}, 1);
  return {for_input, for_hidden, gradient * keep, has_bias ? for_input.sum(0) : Tensor(),
          has_bias ? for_hidden.sum(0) : Tensor()};
}

}  // namespace

Substitutes recurrent_substitutes() {
  return {
      {"aten::_thnn_fused_lstm_cell", RANKSAN_KERNEL(lstm_cell)},
      {"aten::_thnn_fused_lstm_cell_backward_impl", RANKSAN_KERNEL(lstm_cell_backward)},
      {"aten::_thnn_fused_gru_cell", RANKSAN_KERNEL(gru_cell)},
      {"aten::_thnn_fused_gru_cell_backward", RANKSAN_KERNEL(gru_cell_backward)},
  };
}

}  // namespace ranksan::vgpu
