#include "harness/probe/numerics/perturbation.hpp"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>

#include <atomic>
#include <map>
#include <mutex>

#include "harness/probe/cuda/fingerprints.hpp"
#include "harness/probe/numerics/measures.hpp"
#include "harness/probe/numerics/settings.hpp"
#include "harness/probe/numerics/step_recorder.hpp"
#include "harness/probe/training/own_operators.hpp"
#include "harness/trace/format/hash.hpp"

namespace ranksan::probe::numerics {
namespace {

// A prime, so that the noise does not repeat from row to row.
constexpr std::int64_t kPeriod = 65521;
constexpr std::string_view kProducts[] = {"aten::mm", "aten::addmm", "aten::bmm",         "aten::baddbmm",
                                          "aten::mv", "aten::addmv", "aten::convolution", "aten::convolution_backward"};

struct Signs {
  std::mutex mutex;
  std::map<at::DeviceIndex, at::Tensor> by_device;
};

std::atomic<std::uint64_t> products = 0;

at::Tensor signs_for(const at::Tensor& tensor, std::uint64_t seed) {
  auto& signs = immortal<Signs>();
  const std::lock_guard lock(signs.mutex);
  at::Tensor& pool = signs.by_device[tensor.device().index()];
  if (!pool.defined()) {
    const at::Tensor host = at::empty({2 * kPeriod}, at::dtype(at::kFloat));
    auto* values = static_cast<float*>(host.mutable_data_ptr());
    for (std::int64_t i = 0; i < host.numel(); ++i)
      values[i] = static_cast<float>(trace::hash_of(i) % 2 == 0 ? settings().direction : -settings().direction);
    pool = host.to(tensor.device());
  }
  const at::Tensor period = pool.narrow(0, static_cast<std::int64_t>(seed % kPeriod), kPeriod);
  const at::Tensor enough = tensor.numel() > kPeriod ? period.repeat({tensor.numel() / kPeriod + 1}) : period;
  return enough.narrow(0, 0, tensor.numel()).view(tensor.sizes());
}

// A sum's error follows the size of its terms, which may be far above its own. Its row and its column tell that size.
at::Tensor size_of_terms(const at::Tensor& values) {
  const at::Tensor sizes = values.abs().nan_to_num(0, 0, 0).reshape({-1, values.dim() == 0 ? 1 : values.size(-1)});
  const at::Tensor mean = sizes.mean();
  const at::Tensor usual =
      sizes.size(0) == 1 ? mean : sizes.mean(1, true).mul(sizes.mean(0, true).div(mean).nan_to_num(0));
  return sizes.maximum(usual).mul(sizes.ne(0)).reshape(values.sizes());
}

double roundoff_of_product(const at::Tensor& result, bool is_convolution) {
  const auto precision = at::globalContext().float32Precision(
      at::Float32Backend::CUDA, is_convolution ? at::Float32Op::CONV : at::Float32Op::MATMUL);
  // It has the digits of float16. Virtual GPUs do not use it.
  const bool is_tf32 = precision == at::Float32Precision::TF32 && result.is_cuda() &&
                       result.scalar_type() == at::kFloat && std::getenv("RANKSAN_VIRTUAL_GPUS") == nullptr;
  return roundoff_of(is_tf32 ? at::kHalf : result.scalar_type());
}

struct Product final : at::ObserverContext {
  std::uint64_t earlier = products;
};

std::unique_ptr<at::ObserverContext> on_product(const at::RecordFunction& function) {
  const bool wanted = !OwnCudaCalls::active() && is_computing() && std::ranges::count(kProducts, function.name()) > 0;
  return wanted ? std::make_unique<Product>() : nullptr;
}

void on_product_end(const at::RecordFunction& function, at::ObserverContext* context) {
  // Under autocast or on a DTensor, it has called the product that did the work.
  if (context == nullptr || static_cast<Product*>(context)->earlier != products) return;
  guarded(kNumerics, [&] {
    const PlainDispatch plain;
    for (const c10::IValue& output : function.outputs()) {
      const at::Tensor result = output.isTensor() ? output.toTensor() : at::Tensor();
      if (!is_readable(result) || !result.is_floating_point()) continue;
      if (result.is_cuda() && is_being_captured(result.device())) continue;
      const double roundoff = roundoff_of_product(result, std::string_view(function.name()).starts_with("aten::conv"));
      note_roundoff(roundoff);
      perturb(result, roundoff, trace::hash_of(++products));
    }
  });
}

}  // namespace

void perturb_products() {
  at::addGlobalCallback(
      at::RecordFunctionCallback(on_product, on_product_end).needsOutputs(true).scopes({at::RecordScope::FUNCTION}));
}

void perturb(const at::Tensor& tensor, double roundoff, std::uint64_t seed) {
  const at::Tensor values = tensor.element_size() < 4 ? tensor.to(at::kFloat) : tensor;
  tensor.copy_(values.addcmul(size_of_terms(values), signs_for(tensor, seed), trace::numerics::perturbation(roundoff)));
}

}  // namespace ranksan::probe::numerics
