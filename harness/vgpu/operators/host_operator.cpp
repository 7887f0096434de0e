#include "host_operator.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <c10/cuda/CUDAGuard.h>

#include <random>
#include <set>

#include "../recorded_work.hpp"
#include "../services.hpp"
#include "aliases.hpp"

namespace ranksan::vgpu {
namespace {

// Their shapes or their errors depend on their data, but not all of their overloads have the tag that says so.
const std::set<std::string>& untagged_data_dependent() {
  static const std::set<std::string> names = {"aten::_linalg_eigh",
                                              "aten::_linalg_eigvals",
                                              "aten::_linalg_svd",
                                              "aten::_nested_tensor_from_mask_left_aligned",
                                              "aten::_padded_dense_to_jagged_forward",
                                              "aten::_unique",
                                              "aten::cholesky",
                                              "aten::cholesky_inverse",
                                              "aten::index",
                                              "aten::linalg_eig",
                                              "aten::linalg_eigvals",
                                              "aten::linalg_lstsq",
                                              "aten::masked_select",
                                              "aten::nonzero",
                                              "aten::unique_consecutive",
                                              "aten::unique_dim",
                                              "aten::unique_dim_consecutive"};
  return names;
}

// Arguments that CUDA's kernels take from the CPU, whatever their shape.
bool is_allowed_on_cpu(const std::string& op, const c10::Argument& argument) {
  const std::string& name = argument.name();
  if (name == "indices") return op == "aten::index" || op == "aten::_index_put_impl_";
  if (name == "lr") return op.starts_with("aten::_fused_");
  return name == "scalars" || name == "input_lengths" || name == "target_lengths";
}

bool is_narrow(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kHalf || tensor.scalar_type() == at::kBFloat16;
}

}  // namespace

HostOperator::HostOperator(const c10::OperatorHandle& handle, c10::DispatchKey cpu_key,
                           std::optional<c10::KernelFunction> substitute)
    : handle(handle),
      cpu_key_(cpu_key),
      substitute_(std::move(substitute)),
      arity_(handle.schema().arguments().size()) {
  const c10::FunctionSchema& schema = handle.schema();
  for (size_t i = 0; i < arity_; ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    written_[i] = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    allowed_on_cpu_[i] = is_allowed_on_cpu(schema.name(), argument);
    if (argument.name() == "generator") generator_ = i;
    if (argument.name() == "device") device_ = i;
  }
  is_foreach_ = schema.name().starts_with("aten::_foreach_");
  data_dependent_ = handle.hasTag(at::Tag::dynamic_output_shape) || handle.hasTag(at::Tag::data_dependent_output) ||
                    untagged_data_dependent().contains(schema.name());
  // The shapes of a sparse tensor's parts depend on its data.
  data_dependent_ |= cpu_key != c10::DispatchKey::CPU;
  // LAPACK trusts its pivots, so a rehearsal with made-up ones would write out of bounds.
  data_dependent_ |=
      std::ranges::any_of(schema.arguments(), [](const auto& argument) { return argument.name().ends_with("pivots"); });
  shapes_ignore_floats_ = is_foreach_ || schema.name().ends_with('_') || handle.hasTag(at::Tag::pointwise);
}

void HostOperator::call(torch::jit::Stack& stack) const {
  const Arguments arguments = torch::jit::last(stack, arity_);
  const std::optional<c10::Device> common = common_device(arguments);
  // Like CUDA, take lists that span devices one tensor at a time.
  if (!common) return handle.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, stack);

  const c10::cuda::CUDAGuard guard(*common);
  const size_t first = stack.size() - arity_;
  if (generator_) stack[first + *generator_] = draw_host_generator(arguments[*generator_], *common);
  if (device_) stack[first + *device_] = c10::Device(c10::kCPU);

  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(common->index());
  const RecordedWork recorded(stream.stream(), handle.operator_name().name);
  if (needs_data_on_host(arguments)) {
    stream.synchronize();
  } else if (!stream_is_idle(stream.stream())) {
    if (try_enqueue(*this, stack, *common)) return;
    stream.synchronize();
  }
  run_now(stack, *common);
}

std::optional<c10::Device> HostOperator::common_device(Arguments arguments) const {
  std::optional<c10::Device> common;
  bool spans_devices = false;
  for (size_t i = 0; i < arity_; ++i) {
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (tensor.is_cpu() && !written_[i] && (tensor.dim() == 0 || allowed_on_cpu_[i])) return;
      if (written_[i] && tensor.has_storage()) tensor.storage().mutable_data();  // Ends copy-on-write sharing.
      if (!common) common = tensor.device();
      if (tensor.device() == *common) return;
      if (!is_foreach_) refuse_devices(i, *common, tensor.device());
      spans_devices = true;
    });
  }
  if (spans_devices) return std::nullopt;
  if (common) return common;
  at::globalContext().lazyInitDevice(c10::kCUDA);
  if (device_ && arguments[*device_].isDevice() && arguments[*device_].toDevice().has_index()) {
    return arguments[*device_].toDevice();
  }
  return c10::Device(c10::kCUDA, c10::cuda::current_device());
}

void HostOperator::refuse_devices(size_t argument, c10::Device expected, c10::Device found) const {
  TORCH_CHECK(!handle.hasTag(at::Tag::pointwise),
              "Expected all tensors to be on the same device, but found at least two devices, ",
              expected.is_cpu() ? found : expected, " and ", expected.is_cpu() ? expected : found, "!");
  const c10::OperatorName& name = handle.operator_name();
  TORCH_CHECK(false, "Expected all tensors to be on the same device, but got ",
              handle.schema().arguments()[argument].name(), " is on ", found, ", different from other tensors on ",
              expected, " (when checking argument in method wrapper_CUDA_", name.overload_name, "_",
              name.name.substr(name.name.rfind(':') + 1), ")");
}

// A GPU, too, makes the host wait for these.
bool HostOperator::needs_data_on_host(Arguments arguments) const {
  if (!data_dependent_) return false;
  const std::string& name = handle.operator_name().name;
  if (name == "aten::repeat_interleave") return arguments[1].isNone();
  if (name != "aten::index") return true;
  bool has_mask = false;
  for_each_tensor(arguments[1], [&](const at::Tensor& index) { has_mask |= index.element_size() == 1; });
  return has_mask;
}

void HostOperator::run_now(torch::jit::Stack& stack, c10::Device device) const {
  const size_t first = stack.size() - arity_;
  Aliases aliases;
  for (size_t i = 0; i < arity_; ++i) {
    replace_tensors(stack[first + i], [&](const at::Tensor& tensor) {
      return tensor.is_cuda() ? aliases.to_host(tensor, written_[i]) : tensor;
    });
  }
  {
    const AllocateOnDevice on_device;
    compute(stack);
  }
  aliases.write_back();
  for (size_t i = first; i < stack.size(); ++i) {
    replace_tensors(stack[i], [&](const at::Tensor& result) {
      TORCH_CHECK_NOT_IMPLEMENTED(!result.is_quantized(), report_unsupported(toString(handle.operator_name()),
                                                                             "keep quantized tensors on the CPU"));
      return aliases.to_device(result, device);
    });
  }
}

void HostOperator::compute(torch::jit::Stack& stack) const {
  // The CPU kernel's own calls are no business of autograd or autocast.
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                 c10::autocast_dispatch_keyset);
  const Arguments arguments = torch::jit::last(stack, arity_);
  const bool narrow = std::ranges::any_of(
      arguments, [](const c10::IValue& argument) { return argument.isTensor() && is_narrow(argument.toTensor()); });
  if (!narrow) return call_cpu_kernel(stack);

  torch::jit::Stack retry = stack;
  try {
    call_cpu_kernel(stack);
  } catch (const c10::NotImplementedError&) {
    stack = std::move(retry);
    compute_widened(stack);
  }
}

// Some CPU kernels lack the 16-bit floats that their CUDA twins have.
void HostOperator::compute_widened(torch::jit::Stack& stack) const {
  const size_t first = stack.size() - arity_;
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  at::ScalarType narrow = at::kHalf;
  for (size_t i = 0; i < arity_; ++i) {
    replace_tensors(stack[first + i], [&](const at::Tensor& tensor) {
      if (!is_narrow(tensor)) return tensor;
      narrow = tensor.scalar_type();
      at::Tensor wide = tensor.to(at::kFloat);
      if (written_[i]) written.emplace_back(tensor, wide);
      return wide;
    });
  }
  call_cpu_kernel(stack);
  for (const auto& [tensor, wide] : written) tensor.resize_(wide.sizes()).copy_(wide);
  for (size_t i = first; i < stack.size(); ++i) {
    replace_tensors(stack[i], [&](const at::Tensor& result) {
      for (const auto& [tensor, wide] : written) {
        if (wide.is_same(result)) return tensor;
      }
      return result.scalar_type() == at::kFloat ? result.to(narrow) : result;
    });
  }
}

void HostOperator::call_cpu_kernel(torch::jit::Stack& stack) const {
  const c10::DispatchKeySet cpu(cpu_key_);
  if (substitute_) {
    substitute_->callBoxed(handle, cpu, &stack);
  } else {
    handle.redispatchBoxed(cpu, &stack);
  }
}

at::Generator draw_host_generator(const c10::IValue& given, c10::Device device) {
  at::Generator source = given.isGenerator() ? given.toGenerator() : at::Generator();
  if (!source.defined()) source = at::globalContext().defaultGenerator(device);
  TORCH_CHECK(source.device().is_cuda(), "Expected a 'cuda' device type for generator but found '",
              source.device().type(), "'");

  // A CUDA generator's whole state is a seed and an offset, which moves in steps of four.
  std::unique_lock lock(source.mutex());
  const uint64_t seed = source.current_seed();
  const uint64_t offset = source.get_offset();
  source.set_offset(offset + 4);
  lock.unlock();

  // Seeding the CPU generator in the usual way keeps only 32 bits, so a long job would repeat its draws.
  at::mt19937 engine;
  at::mt19937_data_pod data = engine.data();
  std::seed_seq{seed, seed >> 32, offset, offset >> 32}.generate(data.state_.begin(), data.state_.end());
  engine.set_data(data);
  at::Generator generator = at::detail::createCPUGenerator();
  generator.get<at::CPUGeneratorImpl>()->set_engine(engine);
  return generator;
}

}  // namespace ranksan::vgpu
