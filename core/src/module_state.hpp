// A module's tensors, and how ranks compare and copy them.
#pragma once

#include <ATen/ATen.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/embedding.h>

#include <string>
#include <torch/csrc/distributed/c10d/comm.hpp>
#include <unordered_set>
#include <vector>

#include "ranksan/group.hpp"
#include "require.hpp"

namespace ranksan::detail {

struct NamedTensors {
  std::vector<std::string> names;
  std::vector<at::Tensor> tensors;

  void add(const std::string& name, const at::Tensor& tensor) {
    names.push_back(name);
    tensors.push_back(tensor);
  }
};

/// Each list is in Python's order, and holds a shared tensor once.
struct ModuleState {
  NamedTensors trained;
  NamedTensors parameters_and_buffers;
  std::vector<at::Tensor> buffers;
  /// For each trained parameter.
  std::vector<bool> has_sparse_gradient;

  ModuleState(const torch::nn::Module& module, bool with_buffers) {
    std::unordered_set<const void*> sparse;
    module.apply([&](const torch::nn::Module& part) {
      const auto* table = part.as<torch::nn::EmbeddingImpl>();
      const auto* bag = part.as<torch::nn::EmbeddingBagImpl>();
      if (table != nullptr && table->options.sparse()) sparse.insert(table->weight.unsafeGetTensorImpl());
      if (bag != nullptr && bag->options.sparse()) sparse.insert(bag->weight.unsafeGetTensorImpl());
    });
    std::unordered_set<const void*> seen;
    const auto is_new = [&](const at::Tensor& tensor) {
      return tensor.defined() && seen.insert(tensor.unsafeGetTensorImpl()).second;
    };
    for (const auto& parameter : module.named_parameters()) {
      if (!is_new(parameter.value())) continue;
      parameters_and_buffers.add(parameter.key(), parameter.value());
      if (!parameter->requires_grad()) continue;
      trained.add(parameter.key(), parameter.value());
      has_sparse_gradient.push_back(sparse.contains(parameter->unsafeGetTensorImpl()));
    }
    if (!with_buffers) return;
    for (const auto& buffer : module.named_buffers()) {
      if (!is_new(buffer.value())) continue;
      parameters_and_buffers.add(buffer.key(), buffer.value());
      buffers.push_back(buffer.value());
    }
  }
};

inline std::string describe(const at::Tensor& tensor) {
  return c10::str(tensor.scalar_type(), tensor.sizes(), " with strides ", tensor.strides(),
                  tensor.requires_grad() ? ", trained" : ", not trained");
}

/// A collective. Throws on every rank, where libtorch's own check would leave rank 0 waiting for the others.
inline void require_equal_layouts(const NamedTensors& own, const Group& group) {
  const auto gather = [&](const std::vector<int64_t>& values) {
    return group.all_gather(at::tensor(values).to(group.device())).cpu();
  };
  const auto count = static_cast<int64_t>(own.tensors.size());
  const at::Tensor counts = gather({count});
  for (int rank = 0; rank < group.size(); ++rank) {
    const int64_t theirs = counts.const_data_ptr<int64_t>()[rank];
    require(theirs == count, "the ranks built different modules: rank ", group.ranks()[group.rank()], " has ", count,
            " parameters and buffers, rank ", group.ranks()[rank], " has ", theirs);
  }
  if (count == 0) return;

  std::vector<int64_t> hashes;
  for (const at::Tensor& tensor : own.tensors) {
    hashes.push_back(static_cast<int64_t>(std::hash<std::string>()(describe(tensor))));
  }
  const at::Tensor all_hashes = gather(hashes);
  for (int rank = 0; rank < group.size(); ++rank) {
    const int64_t* theirs = all_hashes.const_data_ptr<int64_t>() + rank * count;
    for (int64_t index = 0; index < count; ++index) {
      if (theirs[index] == hashes[index]) continue;
      fail("the ranks built different modules: on rank ", group.ranks()[group.rank()], ", \"", own.names[index],
           "\" is ", describe(own.tensors[index]), "; on rank ", group.ranks()[rank], " it is not");
    }
  }
}

inline void broadcast_tensors(at::TensorList tensors, const Group& group, int root) {
  constexpr size_t kChunkBytes = size_t{250} << 20;
  const at::NoGradGuard no_grad;
  c10d::broadcast_coalesced(group.process_group(), tensors, kChunkBytes, root);
}

}  // namespace ranksan::detail
