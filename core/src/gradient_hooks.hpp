// What DDP adds to the backward pass, beside the reducer's own hooks.
#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <torch/csrc/distributed/c10d/comm.hpp>
#include <vector>

#include "ranksan/group.hpp"

namespace ranksan::detail {

/// Averages a bucket in a narrower type.
class CompressionHook final : public c10d::CppCommHookInterface<Group> {
 public:
  CompressionHook(const Group& group, at::ScalarType dtype) : CppCommHookInterface(group), dtype_(dtype) {}

  c10::intrusive_ptr<c10::ivalue::Future> runHook(c10d::GradBucket& bucket) override {
    const at::Tensor& buffer = bucket.getBuffer();
    // Dividing first keeps the sum within float16's range.
    std::vector<at::Tensor> compressed{buffer.to(dtype_).div_(state_.size())};
    const auto decompress = [buffer](c10::ivalue::Future& reduced) {
      return c10::IValue(buffer.copy_(c10d::detail::parseCppCommHookResult(reduced.value())));
    };
    return state_.process_group()->allreduce(compressed)->getFuture()->then(decompress, c10::TensorType::get());
  }

 private:
  at::ScalarType dtype_;
};

/// Ties a module's outputs into one node. The reducer expects a gradient for every parameter behind any
/// output; through this node, those behind an output that the loss ignores get an undefined one.
struct OutputSink : torch::autograd::Function<OutputSink> {
  using Tensors = torch::autograd::variable_list;

  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList outputs) {
    context->set_materialize_grads(false);
    Tensors copies;  // Autograd forbids changing an input in place that a function passed through.
    for (const at::Tensor& output : outputs) copies.push_back(output.clone());
    return copies;
  }

  static Tensors backward(torch::autograd::AutogradContext* /*context*/, Tensors gradients) { return gradients; }
};

}  // namespace ranksan::detail
