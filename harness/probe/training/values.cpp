#include "harness/probe/training/values.hpp"

#include <ATen/ops/stack.h>

#include <cmath>

#include "harness/probe/cuda/fingerprints.hpp"
#include "harness/probe/training/own_operators.hpp"

namespace ranksan::probe {
namespace {

// 16 floats are one cache line.
constexpr std::int64_t kRunLength = 16;

struct Runs {
  std::int64_t count = 1;
  std::int64_t length = 0;
  std::int64_t stride = 0;

  Runs(std::int64_t elements, std::int64_t most) : length(elements) {
    // To skip every other line saves no time.
    if (elements / 4 <= most) return;
    // Odd, so that the runs do not keep to the same columns of a matrix.
    stride = kRunLength * (elements / most | 1);
    length = kRunLength;
    count = (elements - length) / stride + 1;
  }
};

template <typename Bits, Bits kExponent>
[[gnu::always_inline]] inline Values classify_bits(const void* data, const Runs& runs) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1), kCarry = kExponent & -kExponent;
  const auto each = [&](auto visit) __attribute__((always_inline)) {
    for (std::int64_t run = 0; run < runs.count; ++run) {
      const Bits* first = static_cast<const Bits*>(data) + run * runs.stride;
      for (std::int64_t i = 0; i < runs.length; ++i) visit(first[i]);
    }
  };
  // Only an exponent that is all ones carries into the sign.
  Bits carries = 0;
  each([&](Bits bits) { carries |= (bits & kExponent) + kCarry; });
  if ((carries & kSign) == 0) return 0;
  Values values = 0;
  each([&](Bits bits) {
    values |= (bits == kExponent ? kPlusInf : 0) | (bits == (kExponent | kSign) ? kMinusInf : 0) |
              (static_cast<Bits>(bits & ~kSign) > kExponent ? kNan : 0);
  });
  return values;
}

[[gnu::target_clones("avx2", "default")]] Values classify_runs(const void* data, const Runs& runs,
                                                               at::ScalarType type) {
  if (type == at::kFloat) return classify_bits<std::uint32_t, 0x7f80'0000>(data, runs);
  if (type == at::kDouble) return classify_bits<std::uint64_t, 0x7ff0'0000'0000'0000>(data, runs);
  return type == at::kHalf ? classify_bits<std::uint16_t, 0x7c00>(data, runs)
                           : classify_bits<std::uint16_t, 0x7f80>(data, runs);
}

at::Tensor sum_on_gpu(const at::Tensor& tensor, const Runs& runs) {
  const at::Tensor view = tensor.as_strided({runs.count, runs.length}, {runs.stride, 1});
  return tensor.scalar_type() == at::kDouble ? view.sum().to(at::kFloat) : view.sum(at::kFloat);
}

}  // namespace

Values values_of(double number) {
  return std::isnan(number) ? kNan : std::isfinite(number) ? 0 : number > 0 ? kPlusInf : kMinusInf;
}

bool has_infinities(const at::Tensor& tensor) {
  if (!tensor.defined()) return false;
  const at::ScalarType type = tensor.scalar_type();
  return (type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16) &&
         is_readable(tensor);
}

bool can_classify(const at::Tensor& tensor) {
  return has_infinities(tensor) && tensor.is_non_overlapping_and_dense() &&
         // FSDP shrinks the memory under its views.
         (tensor.storage_offset() + tensor.numel()) * tensor.itemsize() <= tensor.storage().nbytes();
}

Values classify_memory(const void* data, std::int64_t elements, at::ScalarType type) {
  return classify_runs(data, {elements, elements}, type);
}

void classify(const std::vector<at::Tensor>& tensors, std::function<void(std::vector<Values>)> then,
              std::int64_t most) {
  const PlainDispatch plain;
  std::vector<Values> results(tensors.size());
  std::vector<std::size_t> on_gpu;
  std::vector<at::Tensor> sums;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor& tensor = tensors[i];
    if (!can_classify(tensor)) continue;
    const Runs runs(tensor.numel(), most);
    if (tensor.is_cpu()) {
      results[i] = classify_runs(tensor.const_data_ptr(), runs, tensor.scalar_type());
    } else if (sums.empty() ? !is_being_captured(tensor.device()) : tensor.device() == sums.front().device()) {
      on_gpu.push_back(i);
      sums.push_back(sum_on_gpu(tensor, runs));
    }
  }
  if (sums.empty()) return then(std::move(results));
  read_from_gpu(sums.size() == 1 ? sums.front() : at::stack(sums), [=](const std::byte* bytes) mutable {
    for (const auto* sum = reinterpret_cast<const float*>(bytes); const std::size_t i : on_gpu)
      results[i] = values_of(*sum++);
    then(std::move(results));
  });
}

}  // namespace ranksan::probe
