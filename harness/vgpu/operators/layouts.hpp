// Sparse and nested tensors are made of dense ones, their parts, and reach a CPU kernel part by part.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

namespace ranksan::vgpu {

inline bool has_parts(const at::Tensor& tensor) { return tensor.layout() != at::kStrided || tensor.is_nested(); }

// A tensor of the same structure, on the device of the new parts.
at::Tensor with_parts_replaced(const at::Tensor& tensor, c10::function_ref<at::Tensor(const at::Tensor&)> replace);

// Makes the sparse tensor `target` share the shape and the parts of `source`.
void assign_parts(const at::Tensor& target, const at::Tensor& source);

}  // namespace ranksan::vgpu
