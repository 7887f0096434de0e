// What the probe needs in order to run operators of its own on the job's tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "harness/probe/cuda/gpus.hpp"

namespace ranksan::probe {

/// The probe's operators must not be recorded by autograd, cast by autocast or seen by the job's dispatch modes.
struct PlainDispatch {
  c10::impl::ExcludeDispatchKeyGuard excluded{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                              c10::autocast_dispatch_keyset | c10::python_ks};
  OwnCudaCalls own;
};

inline bool is_readable(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.is_cpu() || tensor.is_cuda()) && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && !tensor.is_quantized() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor.key_set().has_any(c10::python_ks) && !tensor.key_set().has_any(c10::functorch_transforms_ks) &&
         tensor.has_storage() && tensor.numel() > 0 && tensor.storage().nbytes() > 0 &&
         tensor.storage().data() != nullptr;
}

/// Python gives a tensor as its `_cdata`, and None as zero.
inline at::Tensor tensor_at(std::int64_t address) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return address == 0 ? at::Tensor() : at::Tensor(Pointer::reclaim_copy(reinterpret_cast<c10::TensorImpl*>(address)));
}

inline std::vector<at::Tensor> tensors_at(const std::int64_t* addresses, std::int64_t count) {
  std::vector<at::Tensor> tensors;
  for (const std::int64_t address : std::span(addresses, count)) tensors.push_back(tensor_at(address));
  return tensors;
}

}  // namespace ranksan::probe
