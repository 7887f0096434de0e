// Which values that are no finite numbers a tensor holds.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <limits>
#include <vector>

namespace ranksan::probe {

/// A set of these. Infinities of both signs may show as NaN on a GPU.
using Values = std::uint8_t;
constexpr Values kMinusInf = 1, kPlusInf = 2, kNan = 4;

Values values_of(double number);
/// Whether it can be read, and is of a floating-point type that has them.
bool has_infinities(const at::Tensor& tensor);
/// Whether it is dense too.
bool can_classify(const at::Tensor& tensor);
Values classify_memory(const void* data, std::int64_t elements, at::ScalarType type);

/// One for each tensor, and none for one that cannot be read. Of a larger tensor it reads `most` elements, in short
/// runs from all over it. It never makes the host wait: for tensors on a GPU, `then` runs later, on a background
/// thread.
void classify(const std::vector<at::Tensor>& tensors, std::function<void(std::vector<Values>)> then,
              std::int64_t most = std::numeric_limits<std::int64_t>::max());

}  // namespace ranksan::probe
