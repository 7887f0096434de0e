// The fused back ends of scaled_dot_product_attention, all on the CPU's flash kernel.
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/constant_pad_nd.h>

#include "../services.hpp"
#include "substitutes.hpp"

namespace ranksan::vgpu {
namespace {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;
using FourTensors = std::tuple<Tensor, Tensor, Tensor, Tensor>;

bool fits_fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const MaybeTensor& mask,
                          double dropout, bool causal, bool grouped) {
  for (const Tensor& tensor : {query, key, value}) {
    if (tensor.is_nested() || tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return false;
    if (tensor.dim() != 4 || tensor.numel() == 0 || tensor.stride(3) != 1) return false;
  }
  if (is_given(mask) && (causal || mask->requires_grad())) return false;
  const bool heads_match = grouped ? query.size(1) % key.size(1) == 0 : query.size(1) == key.size(1);
  return dropout == 0 && key.sizes() == value.sizes() && heads_match && query.size(0) == key.size(0) &&
         query.size(3) == key.size(3);
}

// Context parallelism sees which one is chosen, since only the memory-efficient one pads its results. That one also
// takes what a GPU would leave to cuDNN, or refuse.
int64_t choose_attention(const Tensor& query, const Tensor& key, const Tensor& value, const MaybeTensor& mask,
                         double dropout, bool causal, std::optional<double>, bool grouped) {
  const at::Context& context = at::globalContext();
  const bool allowed =
      context.userEnabledFlashSDP() || context.userEnabledMemEfficientSDP() || context.userEnabledCuDNNSDP();
  if (!allowed || !fits_fused_attention(query, key, value, mask, dropout, causal, grouped))
    return static_cast<int64_t>(at::SDPBackend::math);
  const bool flash = context.userEnabledFlashSDP() && query.element_size() == 2 && !is_given(mask) &&
                     (!causal || query.size(2) == key.size(2));
  return static_cast<int64_t>(flash ? at::SDPBackend::flash_attention : at::SDPBackend::efficient_attention);
}

FourTensors attention(const Tensor& query, const Tensor& key, const Tensor& value, const MaybeTensor& mask, bool,
                      double dropout, bool causal, std::optional<double> scale) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      dropout == 0, report_unsupported("fused attention with dropout", "call scaled_dot_product_attention instead"));
  const auto [output, log_sum_exp] = at::_scaled_dot_product_flash_attention_for_cpu(
      query, key, value, dropout, causal, is_given(mask) ? mask : std::nullopt, scale);
  // CUDA pads to this, and DTensor counts on it. The last two results would replay the dropout.
  constexpr int64_t kAlignment = 32;
  const int64_t padding = (kAlignment - query.size(2) % kAlignment) % kAlignment;
  return {output, at::constant_pad_nd(log_sum_exp, {0, padding}), query.new_zeros({}, at::kLong),
          query.new_zeros({}, at::kLong)};
}

FourTensors attention_backward(const Tensor& gradient, const Tensor& query, const Tensor& key, const Tensor& value,
                               const Tensor& mask, const Tensor& output, const Tensor& log_sum_exp, const Tensor&,
                               const Tensor&, double dropout, std::array<bool, 4> wanted, bool causal,
                               std::optional<double> scale) {
  TORCH_CHECK(!wanted[3], "fused attention on virtual GPUs has no gradient for its mask");
  if (!gradient.defined()) return {};
  // The CPU's kernel reads this as [batch, position, head].
  const Tensor unpadded = log_sum_exp.narrow(2, 0, query.size(2)).transpose(1, 2).contiguous().transpose(1, 2);
  const auto [for_query, for_key, for_value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
      gradient, query, key, value, output, unpadded, dropout, causal, mask.defined() ? MaybeTensor(mask) : std::nullopt,
      scale);
  return {for_query, for_key, for_value, Tensor()};
}

// Flash attention aligns a causal mask with the last key, and the CPU's kernel with the first.
Tensor flash_mask(const Tensor& query, const Tensor& key, bool causal) {
  const int64_t queries = query.size(2), keys = key.size(2);
  if (!causal || queries == keys) return {};
  return query.new_full({queries, keys}, -INFINITY).triu_(keys - queries + 1);
}

std::tuple<Tensor, Tensor, Tensor, Tensor, int64_t, int64_t, Tensor, Tensor, Tensor> flash_attention(
    const Tensor& query, const Tensor& key, const Tensor& value, double dropout, bool causal, bool,
    std::optional<double> scale) {
  const Tensor mask = flash_mask(query, key, causal);
  const auto [output, padded, seed, offset] =
      attention(query, key, value, mask, true, dropout, causal && !mask.defined(), scale);
  return {output,
          padded.narrow(2, 0, query.size(2)).contiguous(),
          Tensor(),
          Tensor(),
          query.size(2),
          key.size(2),
          query.new_zeros({2}, at::kUInt64),
          query.new_zeros({}, at::kUInt64),
          query.new_empty({0})};
}

std::tuple<Tensor, Tensor, Tensor> flash_attention_backward(const Tensor& gradient, const Tensor& query,
                                                            const Tensor& key, const Tensor& value,
                                                            const Tensor& output, const Tensor& log_sum_exp,
                                                            const Tensor&, const Tensor&, int64_t, int64_t,
                                                            double dropout, bool causal, const Tensor& seed,
                                                            const Tensor& offset, std::optional<double> scale) {
  const Tensor mask = flash_mask(query, key, causal);
  const auto [for_query, for_key, for_value, for_mask] =
      attention_backward(gradient, query, key, value, mask, output, log_sum_exp, seed, offset, dropout,
                         {true, true, true, false}, causal && !mask.defined(), scale);
  return {for_query, for_key, for_value};
}

}  // namespace

Substitutes attention_substitutes() {
  return {
      {"aten::_scaled_dot_product_efficient_attention", RANKSAN_KERNEL(attention)},
      {"aten::_scaled_dot_product_efficient_attention_backward", RANKSAN_KERNEL(attention_backward)},
      {"aten::_scaled_dot_product_flash_attention", RANKSAN_KERNEL(flash_attention)},
      {"aten::_scaled_dot_product_flash_attention_backward", RANKSAN_KERNEL(flash_attention_backward)},
  };
}

void take_over_attention_choice() { at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_attention); }

}  // namespace ranksan::vgpu
