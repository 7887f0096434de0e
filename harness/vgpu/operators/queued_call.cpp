// Queues an operator on a stream that is behind. The host needs the results' shapes now, and the inputs
// hold no data yet. So the CPU kernel is rehearsed on constant inputs of the same shapes, and the shapes
// that it gives are remembered. Unlike meta kernels, this covers every operator and never calls Python.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty_strided.h>
#include <c10/cuda/CUDAStream.h>

#include <bit>
#include <mutex>
#include <unordered_map>

#include "../services.hpp"
#include "aliases.hpp"
#include "host_operator.hpp"
#include "layouts.hpp"

namespace ranksan::vgpu {
namespace {

using torch::jit::Stack;

constexpr size_t kRememberedPlans = 1 << 14;

// A rehearsal's arguments and results, with tensors that have shapes but no memory. A result that is
// one of the arguments is the same tensor.
struct Plan {
  std::vector<at::Tensor> written;
  Stack results;
};

// All that shapes can depend on.
class CallKey {
 public:
  CallKey(const HostOperator& op, Arguments arguments) : with_floats_(!op.shapes_ignore_floats()) {
    add(reinterpret_cast<intptr_t>(&op));
    for (const c10::IValue& argument : arguments) add_value(argument);
  }

  std::string bytes;

 private:
  void add(int64_t word) { bytes.append(reinterpret_cast<const char*>(&word), sizeof word); }

  void add_value(const c10::IValue& value) {
    if (value.isTensor() && value.toTensor().defined()) {
      const at::Tensor& tensor = value.toTensor();
      bytes += {'T',
                static_cast<char>(tensor.scalar_type()),
                static_cast<char>(tensor.dim()),
                tensor.is_cpu(),
                tensor.is_conj(),
                tensor.is_neg(),
                tensor.unsafeGetTensorImpl()->is_wrapped_number()};
      for (const int64_t size : tensor.sizes()) add(size);
      for (const int64_t stride : tensor.strides()) add(stride);
    } else if (value.isList()) {
      bytes += '[';
      for (const c10::IValue& element : value.toListRef()) add_value(element);
      bytes += ']';
    } else if (value.isInt()) {
      bytes += 'i';
      add(value.toInt());
    } else if (value.isDouble()) {
      bytes += 'd';
      if (with_floats_) add(std::bit_cast<int64_t>(value.toDouble()));
    } else if (value.isBool()) {
      bytes += value.toBool() ? 'y' : 'n';
    } else if (value.isString()) {
      bytes += '"' + value.toStringRef() + '"';
    } else {
      bytes += value.tagKind();
    }
  }

  const bool with_floats_;
};

at::Tensor shape_of(const at::Tensor& tensor) { return tensor_like(tensor, c10::Storage::create_legacy(c10::kCPU), 0); }

at::Tensor constant_like(const at::Tensor& tensor, int value) {
  const auto extent = static_cast<int64_t>(at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), 1));
  const at::Tensor memory = at::detail::empty_cpu({extent}, tensor.scalar_type());
  return tensor_like(tensor, memory.fill_(value).storage(), 0);
}

std::shared_ptr<const Plan> rehearse(const HostOperator& op, Arguments arguments, int value) try {
  const WithoutWarnings quiet;
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  Stack stack = arguments.vec();
  std::vector<at::Tensor> written;
  for (size_t i = 0; i < stack.size(); ++i) {
    if (stack[i].isGenerator()) stack[i] = at::detail::createCPUGenerator();
    replace_tensors(stack[i], [&](const at::Tensor& tensor) {
      if (!tensor.is_cuda()) return tensor;
      return op.writes(i) ? written.emplace_back(constant_like(tensor, value)) : constant_like(tensor, value);
    });
  }
  op.compute(stack);

  auto plan = std::make_shared<Plan>();
  for (const at::Tensor& tensor : written) plan->written.push_back(shape_of(tensor));
  for (c10::IValue& result : stack) {
    // A number is the data's, as a rule. A substitute's is a size.
    if (!result.isTensor() && !result.isTensorList() && !op.is_substituted()) return nullptr;
    replace_tensors(result, [&](const at::Tensor& tensor) {
      for (size_t i = 0; i < written.size(); ++i) {
        if (written[i].is_same(tensor)) return plan->written[i];
      }
      TORCH_CHECK(!has_parts(tensor) && !tensor.is_quantized());
      // An expanded result could not be copied into.
      return shape_of(tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous());
    });
  }
  plan->results = std::move(stack);
  return plan;
} catch (const std::exception&) {
  // The caller will wait and run the operator on the real data, which raises the error if it is one.
  return nullptr;
}

std::shared_ptr<const Plan> find_plan(const HostOperator& op, Arguments arguments) {
  static std::mutex mutex;
  static auto& plans = *new std::unordered_map<std::string, std::shared_ptr<const Plan>>;
  CallKey key(op, arguments);
  std::unique_lock lock(mutex);
  if (const auto found = plans.find(key.bytes); found != plans.end()) return found->second;
  lock.unlock();

  // Zero is a valid index, and one a valid divisor or probability.
  std::shared_ptr<const Plan> plan = rehearse(op, arguments, 0);
  if (!plan) plan = rehearse(op, arguments, 1);
  lock.lock();
  if (plans.size() >= kRememberedPlans) plans.clear();
  return plans[std::move(key.bytes)] = plan;
}

// Runs on the stream's thread. `outputs` has an entry for each result tensor: where the host expects it.
void compute_into(const HostOperator& op, const Stack& arguments, const std::vector<at::Tensor>& outputs) {
  at::internal::lazy_init_num_threads();
  const c10::InferenceMode without_autograd;
  // A copy: a boxed kernel with several out arguments drops them before it returns references to them.
  Stack call = arguments;
  try {
    op.compute(call);
    auto output = outputs.begin();
    for (const c10::IValue& result : call) {
      for_each_tensor(result, [&](const at::Tensor& tensor) {
        TORCH_CHECK(output != outputs.end() && output->sizes() == tensor.sizes(),
                    report_unsupported(toString(op.handle.operator_name()) + ", whose shapes depend on its data,",
                                       "call torch.cuda.synchronize() before it"));
        if (output->const_data_ptr() != tensor.const_data_ptr()) output->copy_(tensor);
        ++output;
      });
    }
  } catch (const c10::Error& error) {
    throw std::runtime_error(toString(op.handle.operator_name()) + ": " + error.what_without_backtrace());
  }
}

}  // namespace

bool try_enqueue(const HostOperator& op, Stack& stack, c10::Device device) {
  const size_t arity = op.handle.schema().arguments().size();
  const std::shared_ptr<const Plan> plan = find_plan(op, torch::jit::last(stack, arity));
  if (!plan) return false;

  const c10::impl::ExcludeDispatchKeyGuard below(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  Stack call = torch::jit::pop(stack, arity);
  std::vector<at::Tensor> written;
  for (size_t i = 0; i < arity; ++i) {
    if (!op.writes(i)) continue;
    for_each_tensor(call[i], [&](const at::Tensor& tensor) {
      const at::Tensor& shape = plan->written[written.size()];
      written.push_back(tensor);
      if (tensor.sizes() != shape.sizes()) tensor.resize_(shape.sizes()).as_strided_(shape.sizes(), shape.strides());
    });
  }

  Aliases aliases;
  for (c10::IValue& argument : call) {
    replace_tensors(argument, [&](const at::Tensor& tensor) {
      if (tensor.is_cuda()) return aliases.to_host(tensor);
      // A launch takes its CPU operands by value.
      at::Tensor copy = tensor.clone();
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) copy.unsafeGetTensorImpl()->set_wrapped_number(true);
      return copy;
    });
  }

  std::vector<at::Tensor> outputs;
  for (const c10::IValue& planned : plan->results) {
    replace_tensors(stack.emplace_back(planned), [&](const at::Tensor& shape) {
      const auto same =
          std::ranges::find_if(plan->written, [&](const at::Tensor& other) { return other.is_same(shape); });
      at::Tensor result = same != plan->written.end()
                              ? written[same - plan->written.begin()]
                              : at::empty_strided(shape.sizes(), shape.strides(), shape.options().device(device));
      outputs.push_back(host_alias(result));
      return result;
    });
  }

  enqueue_on_stream(c10::cuda::getCurrentCUDAStream(device.index()).stream(),
                    [&op, call = std::move(call), outputs = std::move(outputs)] { compute_into(op, call, outputs); });
  return true;
}

}  // namespace ranksan::vgpu
