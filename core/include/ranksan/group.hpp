#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace c10d {
class ProcessGroup;
}

namespace ranksan {
namespace detail {
struct GroupState;
}

enum class Backend { nccl, gloo };
enum class Reduction { sum, mean, product, min, max };

/// A handle to ranks that communicate. Copies share one group, which works until its World ends.
/// Every member must call the same collectives in the same order. On a GPU, a collective on tensors
/// is queued on the current stream; only barrier() and minimum() make the host wait.
class Group {
 public:
  /// This process's rank within the group.
  int rank() const;
  int size() const;
  /// The members' ranks in the World, in ascending order.
  const std::vector<int>& ranks() const;
  /// The same on every rank: "0" for the World's own group, then "1", "2", ...
  const std::string& name() const;
  Backend backend() const;
  /// The device that the group is bound to.
  at::Device device() const;

  /// Waits for every member. It names the bound device, so it is safe on any thread.
  void barrier() const;
  /// Reduces in place.
  void all_reduce(const at::Tensor& tensor, Reduction reduction = Reduction::sum) const;
  /// Overwrites the tensor with that of `root`, a rank within the group.
  void broadcast(const at::Tensor& tensor, int root = 0) const;
  /// Every member's tensor, stacked along a new first dimension.
  [[nodiscard]] at::Tensor all_gather(const at::Tensor& tensor) const;
  /// The smallest of the members' values: how ranks agree on a count, or on whether all can go on.
  [[nodiscard]] int64_t minimum(int64_t value) const;

  /// libtorch's own object, for every other collective.
  const c10::intrusive_ptr<c10d::ProcessGroup>& process_group() const;

 private:
  friend class World;
  explicit Group(std::shared_ptr<detail::GroupState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::GroupState> state_;
};

}  // namespace ranksan
