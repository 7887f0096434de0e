#include "harness/probe/training/draws.hpp"

#include <ATen/Context.h>
#include <torch/library.h>

#include <map>
#include <set>

#include "harness/probe/runtime/call_site.hpp"
#include "harness/probe/training/fingerprints.hpp"
#include "harness/probe/training/schedule.hpp"
#include "harness/probe/training/steps.hpp"
#include "harness/trace/format/hash.hpp"

namespace ranksan::probe::draws {
namespace {

// Functions such as randn_like and randint come down to these.
constexpr std::string_view kDraws[] = {
    "aten::_sample_dirichlet", "aten::_standard_gamma", "aten::bernoulli", "aten::exponential_",
    "aten::log_normal_",       "aten::multinomial",     "aten::normal",    "aten::normal_",
    "aten::poisson",           "aten::random_",         "aten::uniform_"};
// A step draws its noise in a handful of calls. To build a model takes hundreds.
constexpr int kMostOfStep = 64;
// After the start or a seeding: twice the steps that a finding needs.
constexpr std::uint32_t kCloseSteps = 6;
// A job may seed in every step.
constexpr int kMostSeedings = 64;

struct Line {
  trace::Draw draw;
  std::set<std::int64_t> rows;
  bool only_integers = true;
  std::optional<Generator> generator;  ///< Empty for one of the job's own.
};

struct State {
  std::mutex mutex;
  std::map<LocalSite, Line> lines;
  std::set<std::int64_t> batch_rows;
  int draws = 0;
  std::array<std::pair<LocalSite, bool>, kGenerators> seedings{};
  int seeding_count = 0;
  std::atomic<std::uint32_t> close_until = kCloseSteps;
};

bool is_watched(std::uint32_t step) { return step <= per_process<State>().close_until || is_in_period(step); }

trace::Seeding seeding_of(Generator generator) {
  auto& state = per_process<State>();
  std::unique_lock lock(state.mutex);
  const auto [site, restored] = state.seedings.at(generator);
  lock.unlock();
  return {site != 0 ? record_local_site(site) : 0, restored};
}

std::string describe(std::string_view operation, const at::Tensor& tensor) {
  operation.remove_prefix(operation.find_first_not_of('_', operation.rfind(':') + 1));
  if (operation.ends_with('_')) operation.remove_suffix(1);
  return c10::str(operation == "random" ? "integers" : operation, " ", tensor.sizes());
}

void take(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const auto first = std::ranges::find_if(arguments, &c10::IValue::isTensor);
  if (first == arguments.end()) return;
  const at::Tensor& tensor = first->toTensor();
  // One number is a choice on which the ranks may have to agree, such as whether to skip a layer.
  if (!(tensor.is_cpu() || tensor.is_cuda()) || tensor.numel() < 2) return;
  auto& state = per_process<State>();
  if (const std::lock_guard lock(state.mutex); ++state.draws > kMostOfStep) return;
  const auto given = std::ranges::find_if(arguments, &c10::IValue::isGenerator);
  const bool is_own = given != arguments.end() && given->toGenerator().defined();
  const std::uint64_t generator =
      fingerprint_generator(is_own ? given->toGenerator() : at::globalContext().defaultGenerator(tensor.device()));
  if (generator == 0) return;
  const LocalSite site = current_local_site();

  const std::lock_guard lock(state.mutex);
  Line& line = state.lines[site];
  if (line.rows.empty()) line.draw.what = describe(op.operator_name().name, tensor);
  line.draw.state = trace::hash_of(line.draw.state, generator);
  if (!is_own) line.generator = tensor.is_cuda() ? kGpu : kCpu;
  line.rows.insert(tensor.size(0));
  line.only_integers &= op.operator_name().name == "aten::random_" || op.operator_name().name == "aten::multinomial";
}

void tap(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  note_draw(op, *stack);
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect),
                     stack);
}

}  // namespace

bool is_draw(const c10::OperatorName& name) { return std::ranges::count(kDraws, name.name) > 0; }

void hook() {
  static auto* library =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = is_draw(name) ? dispatcher.findSchema(name) : std::nullopt;
    if (op && !op->hasKernelForDispatchKey(c10::DispatchKey::BackendSelect))
      library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<tap>());
  }
}

void note_draw(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  // A loader's draws are judged as a whole, and an optimizer's must agree.
  if (!recording() || !is_watched(progress().backwards + 1) || in_fetch() || in_update() || in_backward() ||
      on_side_thread())
    return;
  guarded(kTraining, [&] { take(op, torch::jit::last(stack, op.schema().arguments().size())); });
}

void note_batch(const std::vector<at::Tensor>& inputs) {
  if (!is_watched(progress().backwards + 1)) return;
  auto& state = per_process<State>();
  const std::lock_guard lock(state.mutex);
  for (const at::Tensor& input : inputs) {
    if (!input.defined() || input.is_nested() || input.dim() == 0 || std::ssize(state.batch_rows) > kMostOfStep)
      continue;
    state.batch_rows.insert(input.size(0));
    // Tokens may be flattened.
    if (input.dim() > (input.is_floating_point() ? 2 : 1)) state.batch_rows.insert(input.size(0) * input.size(1));
  }
}

void end_step() {
  const trace::Progress now = progress();
  if (now.backwards == 0) record(trace::Detail(trace::DrawsWatched()));
  auto& state = per_process<State>();
  std::unique_lock lock(state.mutex);
  const auto lines = std::exchange(state.lines, {});
  const auto rows = std::exchange(state.batch_rows, {});
  state.draws = 0;
  lock.unlock();
  trace::Draws step{now.backwards + 1};
  for (auto [site, line] : lines) {
    // Other shapes are of weights, or of a batch for all ranks that each takes its part of. Without a loader, integers
    // may choose the samples.
    if (!std::ranges::includes(rows, line.rows) || (line.only_integers && now.pass == 0)) continue;
    line.draw.site = record_local_site(site);
    if (line.generator) line.draw.seeding = seeding_of(*line.generator);
    step.draws.push_back(std::move(line.draw));
  }
  if (!step.draws.empty()) keep(now.backwards + 1, trace::Detail(std::move(step)));
}

void note_seeding(Generator generator, bool restored) {
  const LocalSite site = current_local_site();
  const std::uint32_t until = progress().backwards + kCloseSteps;
  auto& state = per_process<State>();
  const std::lock_guard lock(state.mutex);
  state.seedings.at(generator) = {site, restored};
  if (until <= state.close_until || ++state.seeding_count > kMostSeedings) return;
  state.close_until = until;
}

void record_augmented(trace::Augmented augmented, Generator generator) {
  augmented.seeding = seeding_of(augmented.in_worker ? kCpu : generator);
  record(trace::Detail(std::move(augmented)));
}

}  // namespace ranksan::probe::draws
