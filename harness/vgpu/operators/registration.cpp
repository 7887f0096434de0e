// Replaces libtorch's CUDA kernels when this library is loaded.
#include <ATen/ops/copy_native.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>

#include <set>

#include "../services.hpp"
#include "aliases.hpp"
#include "host_operator.hpp"
#include "substitutes.hpp"

namespace ranksan::vgpu {
namespace {

using c10::DispatchKey;
using torch::jit::Stack;

// These launch no kernel. They stay libtorch's own, with its calls of the CUDA runtime.
const std::set<std::string> kLeftAlone = {"aten::_efficientzerotensor",
                                          "aten::_fused_sdp_choice",
                                          "aten::_local_scalar_dense",
                                          "aten::_nested_view_from_buffer",
                                          "aten::_reshape_alias",
                                          "aten::_use_cudnn_ctc_loss",
                                          "aten::_use_miopen_ctc_loss",
                                          "aten::as_strided",
                                          "aten::empty",
                                          "aten::empty_strided",
                                          "aten::is_set_to",
                                          "aten::record_stream",
                                          "aten::resize_",
                                          "aten::set_",
                                          "aten::unfold",
                                          "aten::view",
                                          "aten::view_as_complex",
                                          "aten::view_as_real"};

// These have one kernel for all devices, which would choose CUDA code by itself.
const std::set<std::string> kTakenWhole = {"aten::convolution", "aten::_convolution"};

// For sparse tensors: these only describe or assemble the parts, or pass them to dense operators.
const std::set<std::string> kSparseLeftAlone = {"aten::_coalesced_",
                                                "aten::_dimI",
                                                "aten::_dimV",
                                                "aten::_nnz",
                                                "aten::_sparse_coo_tensor_with_dims",
                                                "aten::_sparse_coo_tensor_with_dims_and_tensors",
                                                "aten::clone",
                                                "aten::copy_",
                                                "aten::copy_sparse_to_sparse_",
                                                "aten::dense_dim",
                                                "aten::empty",
                                                "aten::empty_like",
                                                "aten::is_coalesced",
                                                "aten::resize_",
                                                "aten::resize_as_sparse_",
                                                "aten::sparse_dim",
                                                "aten::sparse_resize_",
                                                "aten::sparse_resize_and_clear_",
                                                "aten::zeros"};

// For nested tensors: what nn.TransformerEncoder makes of a padding mask in evaluation.
const std::set<std::string> kNestedTaken = {"aten::_native_multi_head_attention",
                                            "aten::_transformer_encoder_layer_fwd", "aten::to_padded_tensor"};

class HostKernel final : public c10::OperatorKernel {
 public:
  explicit HostKernel(HostOperator op) : op_(std::move(op)) {}
  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet, Stack* stack) { op_.call(*stack); }

 private:
  const HostOperator op_;
};

// Between devices, libtorch's own copy stays: it makes the runtime calls, and the waits, that it makes on a GPU.
class CopyKernel final : public c10::OperatorKernel {
 public:
  explicit CopyKernel(const c10::OperatorHandle& op) : within_device_(op) {}

  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet, Stack* stack) {
    at::Tensor target = torch::jit::peek(*stack, 0, 3).toTensor();
    at::Tensor source = torch::jit::peek(*stack, 1, 3).toTensor();
    if (target.device() == source.device()) return within_device_.call(*stack);
    // It would launch a kernel for a lazy conjugation or negation, so apply those on the source's device.
    if (target.is_conj()) std::tie(target, source) = std::pair(target.conj(), source.conj());
    if (target.is_neg()) std::tie(target, source) = std::pair(target._neg_view(), source._neg_view());
    at::native::copy_(target, source.resolve_conj().resolve_neg(), stack->back().toBool());
    torch::jit::drop(*stack, 2);
  }

 private:
  const HostOperator within_device_;
};

// The CPU's kernel would draw from the CPU's generator.
std::tuple<at::Tensor, at::Tensor> dropout(const at::Tensor& input, double probability, std::optional<bool> train) {
  if (!train.value_or(true)) return {input.clone(), at::ones_like(input, at::kBool)};
  const at::Tensor kept = at::empty_like(input, at::kBool).bernoulli_(1 - probability);
  return {input.mul(kept).mul_(probability == 1 ? 0 : 1 / (1 - probability)), kept};
}

void refuse_operator(const c10::OperatorHandle& op, Stack*) {
  const std::string name = toString(op.operator_name());
  const char* way_out = name.find("cudnn") != std::string::npos       ? "call the torch.nn operator instead"
                        : name.find("attention") != std::string::npos ? "call scaled_dot_product_attention instead"
                                                                      : "it has no CPU kernel; run on real GPUs";
  TORCH_CHECK_NOT_IMPLEMENTED(false, report_unsupported(name, way_out));
}

c10::KernelFunction host_kernel(const c10::OperatorHandle& op, DispatchKey cpu_key,
                                std::optional<c10::KernelFunction> substitute = {}) {
  if (!substitute && !op.hasComputedKernelForDispatchKey(cpu_key))
    return c10::KernelFunction::makeFromBoxedFunction<refuse_operator>();
  return c10::KernelFunction::makeFromBoxedFunctor(
      std::make_unique<HostKernel>(HostOperator(op, cpu_key, std::move(substitute))));
}

void replace(const c10::OperatorHandle& op, DispatchKey key, c10::KernelFunction kernel) {
  // Never undone: queued work refers to the kernels.
  static auto& registrations = *new std::vector<c10::RegistrationHandleRAII>;
  registrations.push_back(c10::Dispatcher::singleton().registerImpl(op.operator_name(), key, std::move(kernel),
                                                                    std::nullopt, nullptr, "RankSan's virtual GPUs"));
}

void replace_dense_kernel(const c10::OperatorHandle& op, const Substitutes& substitutes) {
  const std::string& name = op.operator_name().name;
  const std::string full_name = toString(op.operator_name());
  if (full_name == "aten::copy_") {
    replace(op, DispatchKey::CUDA, c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<CopyKernel>(op)));
  } else if (full_name == "aten::native_dropout") {
    replace(op, DispatchKey::CUDA, RANKSAN_KERNEL(dropout));
  } else if (substitutes.contains(full_name)) {
    replace(op, DispatchKey::CUDA, host_kernel(op, DispatchKey::CPU, substitutes.at(full_name)));
  } else if (kTakenWhole.contains(name) ||
             (op.hasKernelForDispatchKey(DispatchKey::CUDA) && !kLeftAlone.contains(name))) {
    replace(op, DispatchKey::CUDA, host_kernel(op, DispatchKey::CPU));
  }
}

bool is_view(const c10::OperatorHandle& op) {
  return std::ranges::any_of(op.schema().returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
}

void replace_other_layouts(const c10::OperatorHandle& op) {
  const auto take = [&](DispatchKey cuda, DispatchKey cpu) {
    if (op.hasKernelForDispatchKey(cuda)) replace(op, cuda, host_kernel(op, cpu));
  };
  const std::string& name = op.operator_name().name;
  if (kNestedTaken.contains(name)) take(DispatchKey::NestedTensorCUDA, DispatchKey::NestedTensorCPU);
  if (kSparseLeftAlone.contains(name) || is_view(op)) return;
  take(DispatchKey::SparseCUDA, DispatchKey::SparseCPU);
  take(DispatchKey::SparseCsrCUDA, DispatchKey::SparseCsrCPU);
}

bool install() {
  AllocateOnDevice::install();
  take_over_attention_choice();
  Substitutes substitutes = precision_substitutes();
  substitutes.merge(normalization_substitutes());
  substitutes.merge(recurrent_substitutes());
  substitutes.merge(attention_substitutes());

  // The dispatcher warns of every kernel that is replaced.
  const WithoutWarnings quiet;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (!op) continue;
    replace_dense_kernel(*op, substitutes);
    replace_other_layouts(*op);
  }
  return true;
}

[[maybe_unused]] const bool installed = install();

}  // namespace
}  // namespace ranksan::vgpu
