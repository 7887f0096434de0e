// Accesses are taken just above the kernels. Higher up, an operator may span the job's own code, such as the hooks for
// saved tensors, with its waits and its changes of stream.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "harness/probe/cuda/producers.hpp"
#include "harness/probe/races/feed.hpp"
#include "harness/probe/races/hooks.hpp"
#include "harness/probe/training/draws.hpp"
#include "harness/probe/training/own_operators.hpp"

namespace ranksan::probe::race {
namespace {

using c10::DispatchKey;

// These have one kernel for all devices.
constexpr std::string_view kSharedKernels[] = {"aten::copy_", "aten::convolution", "aten::_convolution"};
// These have a CUDA kernel, but look only at what a tensor is.
constexpr std::string_view kWithoutAccess[] = {
    "aten::_efficientzerotensor", "aten::_fused_sdp_choice", "aten::_use_", "aten::empty", "aten::is_set_to",
    "aten::record_stream",        "aten::resize_",           "aten::set_"};
// Indices or a mask decide which elements of their first argument these touch.
constexpr std::string_view kSteered[] = {"aten::_embedding_bag",
                                         "aten::_index_put_impl_",
                                         "aten::embedding_renorm_",
                                         "aten::gather",
                                         "aten::index",
                                         "aten::masked_",
                                         "aten::put_",
                                         "aten::scatter",
                                         "aten::take"};

bool starts_with_any(std::string_view name, std::span<const std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

bool is_written(const c10::Argument& argument) { return argument.alias_info() && argument.alias_info()->isWrite(); }

bool touches_memory(const c10::OperatorHandle& op) {
  const std::string& name = op.operator_name().name;
  const auto is_view = [](const c10::Argument& result) { return result.alias_info() && !is_written(result); };
  // What has a kernel under BackendSelect makes a new tensor, and nearly always fills it with another operator.
  return (op.hasKernelForDispatchKey(DispatchKey::CUDA) || std::ranges::count(kSharedKernels, name) > 0) &&
         !op.hasKernelForDispatchKey(DispatchKey::BackendSelect) && !starts_with_any(name, kWithoutAccess) &&
         std::ranges::none_of(op.schema().returns(), is_view);
}

void each_tensor(const c10::IValue& value, const auto& visit) {
  if (value.isTensor()) {
    visit(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    for (const c10::IValue& item : value.toListRef()) {
      if (item.isTensor()) visit(item.toTensor());
    }
  }
}

std::optional<Region> region_of(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const bool is_plain = impl.has_storage() && (impl.is_cuda() || impl.is_cpu()) && !impl.is_nested() &&
                        !impl.is_python_dispatch() && !impl.has_symbolic_sizes_strides();
  if (!is_plain || impl.numel() == 0) return std::nullopt;
  const auto element = static_cast<std::int64_t>(impl.itemsize());
  // The usual accessors may throw, or copy memory that is shared until it is written.
  const Address begin = address_of(impl.unsafe_storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get()) +
                        impl.storage_offset() * element;
  if (impl.is_non_overlapping_and_dense()) return Region(begin, impl.numel() * element);
  return Region(begin, element, {impl.sizes().data(), impl.sizes().size()},
                {impl.strides().data(), impl.strides().size()});
}

/// One call of a kernel.
struct Launch {
  c10::SmallVector<Use, 8> uses;
  /// Written tensors are looked at afterwards, since the kernel may resize them.
  c10::SmallVector<std::pair<at::Tensor, bool>, 2> written;
  std::optional<c10::DeviceIndex> gpu;
  Stamp stamp;
  Label label;
  c10::SmallVector<at::Tensor, 4> inputs, outputs;  ///< Only where producers are followed.

  void add(const at::Tensor& tensor, bool writes, bool steered) {
    if (follows_producers() && tensor.is_cuda()) (writes ? outputs : inputs).push_back(tensor);
    if (tensor.is_cpu() && !per_process<Feed>().has_pinned) return;
    if (const auto region = region_of(tensor))
      uses.push_back({steered ? region->somewhere() : *region, writes, tensor.is_cpu()});
  }
};

class Tap final : public c10::OperatorKernel {
 public:
  explicit Tap(const c10::OperatorHandle& op)
      : name_(op.operator_name().name),
        is_steered_(starts_with_any(name_, kSteered)),
        is_copy_(name_ == "aten::copy_"),
        is_draw_(draws::is_draw(op.operator_name())),
        overwrites_(is_copy_ || name_ == "aten::fill_" || !name_.ends_with('_')) {
    for (const c10::Argument& argument : op.schema().arguments()) {
      // A fused optimizer writes the gradients only to unscale them.
      writes_.push_back(is_written(argument) && !(name_.starts_with("aten::_fused_") && argument.name() == "grads"));
    }
    for (const c10::Argument& result : op.schema().returns()) is_new_.push_back(result.alias_info() == nullptr);
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
    if (is_draw_) draws::note_draw(op, *stack);
    if (running.is_kernel || !is_checking() || !is_followed(keys)) return op.redispatchBoxed(keys, stack);
    Launch launch;
    const Running outer = running;
    const auto restore = c10::make_scope_exit([&] { running = outer; });
    const bool is_kernel = while_checking([&] { return begin(torch::jit::last(*stack, writes_.size()), launch); });
    running = {name_.c_str(), launch.label.site, is_kernel};
    op.redispatchBoxed(keys, stack);
    if (is_kernel) while_checking([&] { end(torch::jit::last(*stack, is_new_.size()), launch); });
  }

 private:
  // An operator on sparse or nested tensors shows as those that it calls on their parts.
  static bool is_followed(c10::DispatchKeySet keys) {
    const DispatchKey key = keys.remove(DispatchKey::PythonDispatcher).highestPriorityTypeId();
    const Feed& feed = per_process<Feed>();
    return (key == DispatchKey::CUDA ? !feed.captures : key == DispatchKey::CPU && feed.has_pinned) &&
           !OwnCudaCalls::active();
  }

  /// False for a copy between devices, which may pass through temporaries. Its runtime calls are taken instead.
  bool begin(c10::ArrayRef<c10::IValue> arguments, Launch& launch) const {
    if (is_copy_ && arguments[0].toTensor().device() != arguments[1].toTensor().device()) {
      launch.label = label_here(name_.c_str());
      return false;
    }
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        if (tensor.is_cuda() && !launch.gpu) launch.gpu = tensor.device().index();
        if (writes_[i]) {
          launch.written.emplace_back(tensor, is_steered_ && i == 0);
          if (follows_producers() && !overwrites_) launch.inputs.push_back(tensor);
        } else {
          launch.add(tensor, false, is_steered_ && i == 0);
        }
      });
      // Lists that span GPUs are taken one tensor at a time.
      if (!arguments[i].isTensor() && spans_gpus(arguments[i], launch.gpu)) {
        launch.label = label_here(name_.c_str());
        return false;
      }
    }
    if (!launch.gpu) return true;
    follow_device_allocator();
    launch.label = label_here(name_.c_str());
    const Stream stream = stream_at(c10::cuda::getCurrentCUDAStream(*launch.gpu).stream(), *launch.gpu);
    launch.stamp = with_detector([&](Detector& detector) { return detector.order.issue(stream); });
    return true;
  }

  static bool spans_gpus(const c10::IValue& list, std::optional<c10::DeviceIndex> gpu) {
    bool spans = false;
    each_tensor(list, [&](const at::Tensor& tensor) { spans |= tensor.is_cuda() && tensor.device().index() != gpu; });
    return spans;
  }

  void end(c10::ArrayRef<c10::IValue> results, Launch& launch) const {
    for (const auto& [tensor, steered] : launch.written) launch.add(tensor, true, steered);
    for (std::size_t i = 0; launch.gpu && i < results.size(); ++i) {
      each_tensor(results[i], [&](const at::Tensor& tensor) {
        // Some operators hand back an argument, or a view of one, without saying so.
        const bool is_new = is_new_[i] && tensor.is_cuda() && tensor.has_storage() && tensor.use_count() == 1;
        if (is_new && tensor.storage().use_count() == 1) launch.add(tensor, true, false);
      });
    }
    if (launch.gpu) {
      check(launch.uses, launch.label, launch.stamp);
      return follow_operator(name_.c_str(), launch.label.site, *launch.gpu, launch.inputs, launch.outputs);
    }
    // Most of the CPU's operators touch no pinned memory, and need no site.
    const bool is_suspect = with_detector([&](Detector& detector) {
      return std::ranges::any_of(
          launch.uses, [&](const Use& use) { return detector.peek_on_host({use.region, use.writes}).has_value(); });
    });
    if (is_suspect) check(launch.uses, {name_.c_str(), current_local_site()}, {});
  }

  const std::string name_;
  const bool is_steered_;
  const bool is_copy_;
  const bool is_draw_;
  const bool overwrites_;  ///< It does not read what it writes.
  std::vector<bool> writes_;
  std::vector<bool> is_new_;
};

std::optional<Race> peek(std::int64_t address, const char* operation) {
  const at::Tensor tensor = tensor_at(address);
  const auto region = tensor.is_cpu() && per_process<Feed>().has_pinned ? region_of(tensor) : std::nullopt;
  auto race = region ? with_detector([&](Detector& it) { return it.peek_on_host({*region}); }) : std::nullopt;
  if (race) race->later.label = label_here(operation);
  return race;
}

void confirm(const Race& race) {
  if (with_detector([&](Detector& detector) { return detector.confirm(race); })) report(race);
}

}  // namespace

void hook_operators() {
  static auto* library =
      new torch::Library(torch::Library::IMPL, "aten", DispatchKey::BackendSelect, __FILE__, __LINE__);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (op && touches_memory(*op))
      library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Tap>(*op)));
  }
}

void start() {
  if (!is_wanted()) return;
  checking = true;
  while_checking([] {
    hook_allocators();
    hook_nccl();
    hook_operators();
  });
}

void read_on_host(std::int64_t tensor, const char* operation) {
  while_checking([&] {
    if (const auto race = peek(tensor, operation)) confirm(*race);
  });
}

std::uint64_t begin_host_view(std::int64_t tensor) {
  return while_checking([&] {
    auto race = peek(tensor, "numpy");
    return reinterpret_cast<std::uint64_t>(race ? new Race(std::move(*race)) : nullptr);
  });
}

void end_host_view(std::uint64_t view) {
  const std::unique_ptr<Race> race(reinterpret_cast<Race*>(view));
  while_checking([&] { confirm(*race); });
}

}  // namespace ranksan::probe::race
