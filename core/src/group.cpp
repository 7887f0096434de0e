#include "ranksan/group.hpp"

#include <c10/core/DeviceGuard.h>

#include "backends.hpp"
#include "require.hpp"

namespace ranksan {
namespace {

using detail::require;

template <class Options>
Options blocking() {
  Options options;
  options.asyncOp = false;
  return options;
}

// NCCL queues a blocking collective on the current stream, and returns no Work.
void finish(const c10::intrusive_ptr<c10d::Work>& work) {
  if (work) work->wait();
}

c10d::ReduceOp reduce_op(Reduction reduction) {
  switch (reduction) {
    case Reduction::product:
      return c10d::ReduceOp::PRODUCT;
    case Reduction::min:
      return c10d::ReduceOp::MIN;
    case Reduction::max:
      return c10d::ReduceOp::MAX;
    default:
      return c10d::ReduceOp::SUM;
  }
}

// Where the group's own small tensors go: Gloo would only copy them back from a GPU.
at::Device scratch_device(const Group& group) { return group.backend() == Backend::nccl ? group.device() : at::kCPU; }

void check_tensor(const Group& group, const char* collective, const at::Tensor& tensor) {
  require(tensor.defined(), collective, " got an undefined tensor");
  require(tensor.device() == group.device() || tensor.device() == scratch_device(group), collective,
          " got a tensor on ", tensor.device(), ", but group \"", group.name(), "\" is bound to ", group.device());
}

// The back ends send raw memory, so ranks with different strides would mix up their elements.
template <class Collective>
void in_place(const at::Tensor& tensor, const Collective& collective) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> packed{tensor.is_sparse() ? tensor : tensor.contiguous()};
  finish(collective(packed));
  if (!packed[0].is_same(tensor)) tensor.copy_(packed[0]);
}

}  // namespace

int Group::rank() const { return state_->rank; }
int Group::size() const { return static_cast<int>(state_->ranks.size()); }
const std::vector<int>& Group::ranks() const { return state_->ranks; }
const std::string& Group::name() const { return state_->name; }
Backend Group::backend() const { return state_->backend; }
at::Device Group::device() const { return state_->device; }

const c10::intrusive_ptr<c10d::ProcessGroup>& Group::process_group() const {
  require(state_->process_group.defined(), "group \"", name(), "\" was used after its World ended");
  return state_->process_group;
}

void Group::barrier() const {
  // A barrier dispatches on a dummy tensor. Left to itself, it puts that on the thread's current GPU,
  // which on a new thread is GPU 0.
  auto options = blocking<c10d::BarrierOptions>();
  options.device = scratch_device(*this);
  if (options.device->is_cuda()) options.device_ids = {options.device->index()};
  const c10::DeviceGuard guard(*options.device);
  finish(process_group()->barrier(options));
}

void Group::all_reduce(const at::Tensor& tensor, Reduction reduction) const {
  check_tensor(*this, "all_reduce", tensor);
  require(reduction != Reduction::mean || tensor.is_floating_point() || tensor.is_complex(),
          "all_reduce cannot take the mean of a tensor of ", tensor.scalar_type(), " in place");
  auto options = blocking<c10d::AllreduceOptions>();
  options.reduceOp = reduce_op(reduction);
  in_place(tensor, [&](auto& tensors) { return process_group()->allreduce(tensors, options); });
  if (reduction == Reduction::mean) tensor.detach().div_(size());
}

void Group::broadcast(const at::Tensor& tensor, int root) const {
  check_tensor(*this, "broadcast", tensor);
  require(root >= 0 && root < size(), "broadcast's root is ", root, ", but group \"", name(), "\" has ranks 0 to ",
          size() - 1);
  auto options = blocking<c10d::BroadcastOptions>();
  options.rootRank = root;
  in_place(tensor, [&](auto& tensors) { return process_group()->broadcast(tensors, options); });
}

at::Tensor Group::all_gather(const at::Tensor& tensor) const {
  check_tensor(*this, "all_gather", tensor);
  at::Tensor own = tensor.detach().contiguous().view(-1);
  at::Tensor all = own.new_empty({size() * own.numel()});
  finish(process_group()->_allgather_base(all, own, blocking<c10d::AllgatherOptions>()));
  std::vector<int64_t> shape = tensor.sizes().vec();
  shape.insert(shape.begin(), size());
  return all.view(shape);
}

int64_t Group::minimum(int64_t value) const {
  const at::Tensor tensor = at::full({1}, value, at::dtype(at::kLong).device(scratch_device(*this)));
  all_reduce(tensor, Reduction::min);
  return tensor.item<int64_t>();
}

}  // namespace ranksan
