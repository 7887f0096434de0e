#include "harness/probe/c10d/tap.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <numeric>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "harness/probe/c10d/completion.hpp"
#include "harness/probe/c10d/completion_nccl.hpp"
#include "harness/probe/c10d/operators.hpp"
#include "harness/probe/cuda/arrivals.hpp"
#include "harness/probe/cuda/cupti_tracer.hpp"
#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/runtime/call_site.hpp"
#include "harness/probe/runtime/exits.hpp"
#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/training/non_finite.hpp"
#include "harness/probe/training/steps.hpp"

namespace ranksan::probe {
namespace {

// Null where the call is about to fail for want of one, which is the job's business.
c10::intrusive_ptr<c10d::Backend> backend_for(c10d::ProcessGroup& process_group, c10::DeviceType device) {
  try {
    return process_group.getBackend(device);
  } catch (const c10::Error&) {
    return nullptr;
  }
}

std::vector<int> ranks_of(c10d::ProcessGroup& process_group, c10d::Backend& backend) {
  std::vector<int> ranks;
  if (process_group.getSize() == world_size()) {
    ranks.resize(process_group.getSize());
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  try {
    const auto& listed = backend.getBackendOptions()->global_ranks_in_group;
    if (std::ssize(listed) == process_group.getSize()) ranks.assign(listed.begin(), listed.end());
  } catch (const c10::Error&) {
    // A back end need not have options.
  }
  return ranks;
}

// A group that neither Python's hooks nor core announced is learnt at its first collective.
std::shared_ptr<Group> group_of(c10d::ProcessGroup& process_group, c10d::Backend& backend) {
  const std::string& name = process_group.getGroupName();
  const std::string key = name.empty() ? std::to_string(reinterpret_cast<std::uintptr_t>(&process_group)) : name;
  if (auto group = find_group(key)) return group;
  if (world_size() == 0) {
    join(integer_from_environment("RANK", process_group.getRank()),
         integer_from_environment("WORLD_SIZE", process_group.getSize()), "");
  }
  return add_group(key, {.name = name.empty() ? "unnamed" : name,
                         .ranks = ranks_of(process_group, backend),
                         .size = process_group.getSize(),
                         .backend = backend.getBackendName()});
}

// Registered under BackendSelect, which every call passes once, and which other operators skip for free.
class Tap final : public c10::OperatorKernel {
 public:
  explicit Tap(Operator op) : operator_(op) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
    trace::Activity collective;
    resume_after_fork();
    // Recorded first, since connecting to the other ranks can block inside the call.
    const auto group =
        guarded(kCollectives, [&] { return issue(torch::jit::last(*stack, operator_.argument_count()), collective); });
    if (!group) return handle.redispatchBoxed(keys & kBelow, stack);
    if (trace::is_floating(collective.signature) &&
        with_traffic([](const Traffic& it) { return it.follows_backward(); })) {
      guarded(kTraining, [&] {
        non_finite::look_at_gradients(
            operator_.summand(torch::jit::last(*stack, operator_.argument_count()), collective.signature), collective);
      });
    }
    if (collective.signature.nccl) guarded(kGpus, [&] { time_arrival(collective); });
    try {
      const InsideCollective inside;
      handle.redispatchBoxed(keys & kBelow, stack);
    } catch (const std::exception&) {
      guarded(kCollectives, [&] {
        group->take_back(collective);
        end_collective(collective.id, true);
      });
      throw;
    }
    guarded(kCompletions,
            [&] { watch_completion(collective, handle.schema().returns().empty() ? nullptr : &stack->back()); });
  }

 private:
  std::shared_ptr<Group> issue(Operator::Arguments arguments, trace::Activity& collective) const {
    const auto device = operator_.device(arguments);
    c10d::ProcessGroup& process_group = operator_.process_group(arguments);
    if (!device || !(device->is_cpu() || device->is_cuda())) return nullptr;  // Tracing passes meta tensors.
    const auto backend = backend_for(process_group, device->type());
    if (!backend) return nullptr;
    auto group = group_of(process_group, *backend);
    guarded(kExits, report_handled_exception);

    collective.signature = operator_.signature(arguments, *group, process_group.getRank());
    const std::string name = backend->getBackendName();
    if (device->is_cuda()) {
      collective.signature.nccl = name.starts_with("nccl");  // "nccl2" in new versions.
      // A barrier's tensor is a dummy, and says nothing about where the rank works.
      const bool barrier = collective.signature.op == trace::Op::kBarrier;
      collective.device = static_cast<std::int8_t>(barrier ? operator_.named_device(arguments) : device->index());
      record_gpu(collective.device);
      if (collective.signature.nccl) collective.signature.tag = 0;  // NCCL ignores it.
    }
    collective.flags = (operator_.is_async(arguments) ? 0 : trace::kBlocking) |
                       (in_backward() ? trace::kInBackward : 0) | (on_side_thread() ? trace::kSideThread : 0);
    // NCCL ignores a timeout of the call's own. Another back end need not have options.
    std::chrono::milliseconds timeout(collective.signature.nccl ? 0 : operator_.timeout(arguments));
    if (timeout.count() <= 0 && (name == "gloo" || name == "nccl")) timeout = backend->getBackendOptions()->timeout;
    trace::set_timeout(collective.signature, in_nanos(timeout));
    if (collective.signature.nccl) prepare_nccl(collective, *backend);
    collective.site = current_site();
    group->issue(collective, backend.get());
    return group;
  }

  Operator operator_;
};

}  // namespace

void tap_collectives() {
  static auto* library =
      new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() != "c10d") continue;
    const auto handle = dispatcher.findSchema(name);
    if (const auto op = handle ? Operator::from(handle->schema()) : std::nullopt) {
      library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Tap>(*op)));
    }
  }
}

}  // namespace ranksan::probe
