// SyncBatchNorm's steps and RMSNorm's backward, which exist only as CUDA kernels, and BatchNorm with the mixed types
// that only CUDA takes. Statistics are kept in 32 bits or more, as there.
#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/var_mean.h>

#include <numeric>

#include "substitutes.hpp"

namespace ranksan::vgpu {
namespace {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;

Tensor widen(const Tensor& tensor) { return tensor.to(at::toOpMathType(tensor.scalar_type())); }

std::vector<int64_t> dims_between(int64_t first, int64_t end) {
  std::vector<int64_t> dims(end - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

std::vector<int64_t> all_but_channels(const Tensor& input) {
  TORCH_CHECK(input.dim() >= 2, "batch normalization needs at least 2 dimensions, but got ", input.dim());
  std::vector<int64_t> dims = dims_between(1, input.dim());
  dims.front() = 0;
  return dims;
}

Tensor per_channel(const Tensor& values, const Tensor& input) {
  std::vector<int64_t> shape(input.dim(), 1);
  shape.at(1) = input.size(1);
  return values.reshape(shape);
}

std::tuple<Tensor, Tensor> stats(const Tensor& input, double epsilon) {
  const auto [variance, mean] = at::var_mean(widen(input), all_but_channels(input), /*unbiased=*/false);
  return {mean, (variance + epsilon).rsqrt()};
}

Tensor normalize(const Tensor& input, const MaybeTensor& weight, const MaybeTensor& bias, const Tensor& mean,
                 const Tensor& inverse_deviation, double) {
  const Tensor scale = is_given(weight) ? inverse_deviation * *weight : inverse_deviation;
  const Tensor output = (widen(input) - per_channel(mean, input)).mul_(per_channel(scale, input));
  return (is_given(bias) ? output.add_(per_channel(*bias, input)) : output).to(input.scalar_type());
}

// Row r of `means` and `inverse_deviations` describes the counts[r] values of rank r.
std::tuple<Tensor, Tensor> gather_stats_with_counts(const Tensor&, const Tensor& means,
                                                    const Tensor& inverse_deviations, const MaybeTensor& running_mean,
                                                    const MaybeTensor& running_variance, double momentum,
                                                    double epsilon, const Tensor& counts) {
  const Tensor weights = counts.to(at::kDouble).unsqueeze(1);
  const Tensor total = weights.sum();
  const Tensor mean = (means * weights).sum(0) / total;
  const Tensor variances = inverse_deviations.to(at::kDouble).pow(-2) - epsilon;
  const Tensor squares = ((variances + (means - mean).square()) * weights).masked_fill_(weights == 0, 0).sum(0);
  if (is_given(running_mean)) running_mean->copy_(*running_mean * (1 - momentum) + mean * momentum);
  if (is_given(running_variance)) {
    running_variance->copy_(*running_variance * (1 - momentum) + squares / (total - 1) * momentum);
  }
  const at::ScalarType type = at::toOpMathType(means.scalar_type());
  return {mean.to(type), (squares / total + epsilon).rsqrt().to(type)};
}

std::tuple<Tensor, Tensor> gather_stats(const Tensor& input, const Tensor& means, const Tensor& inverse_deviations,
                                        const MaybeTensor& running_mean, const MaybeTensor& running_variance,
                                        double momentum, double epsilon, int64_t count) {
  return gather_stats_with_counts(input, means, inverse_deviations, running_mean, running_variance, momentum, epsilon,
                                  means.new_full({means.size(0)}, count, at::kDouble));
}

std::tuple<Tensor, Tensor, Tensor, Tensor> backward_reduce(const Tensor& gradient, const Tensor& input,
                                                           const Tensor& mean, const Tensor& inverse_deviation,
                                                           const MaybeTensor& weight, bool for_input, bool for_weight,
                                                           bool for_bias) {
  const std::vector<int64_t> dims = all_but_channels(input);
  const Tensor wide = widen(gradient);
  const Tensor sum = wide.sum(dims);
  const Tensor centred_sum = (widen(input) - per_channel(mean, input)).mul_(wide).sum(dims);
  const at::ScalarType type = is_given(weight) ? weight->scalar_type() : sum.scalar_type();
  return {for_input ? sum.clone() : Tensor(), for_input ? centred_sum : Tensor(),
          for_weight ? (centred_sum * inverse_deviation).to(type) : Tensor(), for_bias ? sum.to(type) : Tensor()};
}

Tensor backward_elements(const Tensor& gradient, const Tensor& input, const Tensor& mean,
                         const Tensor& inverse_deviation, const MaybeTensor& weight, const Tensor& sum,
                         const Tensor& centred_sum, const Tensor& counts) {
  const Tensor total = counts.sum();
  const Tensor slope = centred_sum / total * inverse_deviation.square();
  const Tensor scale = is_given(weight) ? inverse_deviation * *weight : inverse_deviation;
  const Tensor through_statistics =
      (widen(input) - per_channel(mean, input)).mul_(per_channel(slope, input)).add_(per_channel(sum / total, input));
  return (widen(gradient) - through_statistics).mul_(per_channel(scale, input)).to(input.scalar_type());
}

// As under FSDP's mixed precision, which casts parameters and not buffers.
bool is_narrower(const MaybeTensor& weight, const MaybeTensor& statistic) {
  return is_given(weight) && is_given(statistic) && c10::isReducedFloatingType(weight->scalar_type()) &&
         statistic->scalar_type() == at::kFloat;
}

std::tuple<Tensor, Tensor, Tensor> batch_norm_forward(const Tensor& input, const MaybeTensor& weight,
                                                      const MaybeTensor& bias, const MaybeTensor& running_mean,
                                                      const MaybeTensor& running_variance, bool training,
                                                      double momentum, double epsilon) {
  const auto fit = [&](const MaybeTensor& it) { return is_narrower(it, running_mean) ? widen(*it) : it; };
  return at::native_batch_norm(input, fit(weight), fit(bias), running_mean, running_variance, training, momentum,
                               epsilon);
}

std::tuple<Tensor, Tensor, Tensor> batch_norm_gradients(const Tensor& gradient, const Tensor& input,
                                                        const MaybeTensor& weight, const MaybeTensor& running_mean,
                                                        const MaybeTensor& running_variance, const MaybeTensor& mean,
                                                        const MaybeTensor& inverse_deviation, bool training,
                                                        double epsilon, std::array<bool, 3> wanted) {
  const bool mixed = is_narrower(weight, running_mean);
  // CUDA's kernel for channels that are not last refuses the mix, as PyTorch's tests of FSDP expect.
  TORCH_CHECK(!mixed || !wanted[0] || input.stride(1) == 1, "Expected running_mean to have type ",
              weight->scalar_type(), " but got ", running_mean->scalar_type());
  auto [for_input, for_weight, for_bias] =
      at::native_batch_norm_backward(gradient, input, mixed ? widen(*weight) : weight, running_mean, running_variance,
                                     mean, inverse_deviation, training, epsilon, wanted);
  const auto fit = [&](const Tensor& it) { return mixed && it.defined() ? it.to(weight->scalar_type()) : it; };
  return {for_input, fit(for_weight), fit(for_bias)};
}

std::tuple<Tensor, Tensor> rms_norm_backward(const Tensor& gradient, const Tensor& input, at::IntArrayRef shape,
                                             const Tensor& inverse_rms, const MaybeTensor& weight,
                                             std::array<bool, 2> wanted) {
  const Tensor normalized = widen(input) * inverse_rms;
  Tensor for_input, for_weight;
  if (wanted[0]) {
    const Tensor scaled = is_given(weight) ? widen(gradient) * *weight : widen(gradient);
    const auto dims = dims_between(input.dim() - std::ssize(shape), input.dim());
    for_input = ((scaled - normalized * (scaled * normalized).mean(dims, true)) * inverse_rms).to(input.scalar_type());
  }
  if (wanted[1] && is_given(weight)) for_weight = (normalized * gradient).sum_to_size(shape).to(weight->scalar_type());
  return {for_input, for_weight};
}

}  // namespace

Substitutes normalization_substitutes() {
  return {
      {"aten::native_batch_norm", RANKSAN_KERNEL(batch_norm_forward)},
      {"aten::native_batch_norm_backward", RANKSAN_KERNEL(batch_norm_gradients)},
      {"aten::batch_norm_stats", RANKSAN_KERNEL(stats)},
      {"aten::batch_norm_elemt", RANKSAN_KERNEL(normalize)},
      {"aten::batch_norm_gather_stats", RANKSAN_KERNEL(gather_stats)},
      {"aten::batch_norm_gather_stats_with_counts", RANKSAN_KERNEL(gather_stats_with_counts)},
      {"aten::batch_norm_backward_reduce", RANKSAN_KERNEL(backward_reduce)},
      {"aten::batch_norm_backward_elemt", RANKSAN_KERNEL(backward_elements)},
      {"aten::_fused_rms_norm_backward", RANKSAN_KERNEL(rms_norm_backward)},
  };
}

}  // namespace ranksan::vgpu
