// Kernels for operators that the CPU lacks, or has with less than CUDA promises.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/boxing/KernelFunction.h>

#include <map>
#include <string>

namespace ranksan::vgpu {

// By name, as in "aten::mm.dtype". Each takes and returns CPU tensors.
using Substitutes = std::map<std::string, c10::KernelFunction>;

#define RANKSAN_KERNEL(function) c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(function))

Substitutes precision_substitutes();
Substitutes normalization_substitutes();
Substitutes recurrent_substitutes();
Substitutes attention_substitutes();

// Makes scaled_dot_product_attention choose only among the back ends that run here.
void take_over_attention_choice();

inline bool is_given(const std::optional<at::Tensor>& tensor) { return tensor && tensor->defined(); }

}  // namespace ranksan::vgpu
