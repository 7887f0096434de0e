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

class HostKernel final : public c10::OperatorKernel {
 public:
  HostKernel(const c10::OperatorHandle& op, std::optional<c10::KernelFunction> substitute)
      : op_(op, std::move(substitute)) {}
  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet, Stack* stack) { op_.call(*stack); }

 private:
  const HostOperator op_;
};

// Between devices, libtorch's own copy stays: it makes the runtime calls, and the waits, that it makes on a GPU.
class CopyKernel final : public c10::OperatorKernel {
 public:
  explicit CopyKernel(const c10::OperatorHandle& op) : within_device_(op) {}

  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet, Stack* stack) {
    at::Tensor& target = torch::jit::peek(*stack, 0, 3).toTensor();
    const at::Tensor& source = torch::jit::peek(*stack, 1, 3).toTensor();
    if (target.device() == source.device()) return within_device_.call(*stack);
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

std::optional<c10::KernelFunction> choose_kernel(const c10::OperatorHandle& op, const Substitutes& substitutes) {
  const std::string& name = op.operator_name().name;
  if (name == "aten::copy_" && op.operator_name().overload_name.empty()) {
    return c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<CopyKernel>(op));
  }
  if (!op.hasKernelForDispatchKey(DispatchKey::CUDA) && !kTakenWhole.contains(name)) return std::nullopt;
  if (kLeftAlone.contains(name)) return std::nullopt;
  if (name == "aten::native_dropout") return RANKSAN_KERNEL(dropout);
  if (const auto found = substitutes.find(toString(op.operator_name())); found != substitutes.end()) {
    return c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<HostKernel>(op, found->second));
  }
  if (!op.hasComputedKernelForDispatchKey(DispatchKey::CPU))
    return c10::KernelFunction::makeFromBoxedFunction<refuse_operator>();
  return c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<HostKernel>(op, std::nullopt));
}

bool install() {
  AllocateOnDevice::install();
  take_over_attention_choice();
  Substitutes substitutes = precision_substitutes();
  substitutes.merge(normalization_substitutes());
  substitutes.merge(sequence_substitutes());

  // The dispatcher warns of every kernel that is replaced.
  const WithoutWarnings quiet;
  // Never destroyed: queued work refers to the kernels.
  auto& registrations = *new std::vector<c10::RegistrationHandleRAII>;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (auto kernel = op ? choose_kernel(*op, substitutes) : std::nullopt) {
      registrations.push_back(dispatcher.registerImpl(name, DispatchKey::CUDA, std::move(*kernel), std::nullopt,
                                                      nullptr, "RankSan's virtual GPUs"));
    }
  }
  return true;
}

[[maybe_unused]] const bool installed = install();

}  // namespace
}  // namespace ranksan::vgpu
