#include "harness/probe/cuda/producers.hpp"

#include <ATen/SequenceNumber.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/autograd/function.h>

#include <map>

#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/races/races.hpp"
#include "harness/probe/training/values.hpp"

namespace ranksan::probe {

struct Producers {
  struct Call {
    const char* operation = nullptr;
    LocalSite site = 0;
    const char* node = nullptr;  ///< Its type's name. The node's own would take the GIL.
    bool inherited = false;
  };
  Call first;
  Call of_inf;
  bool nan = false;
  std::uint64_t number = 0;  ///< Rises with time.
};

namespace {

struct Numbers {
  const std::byte* begin;
  const std::byte* end;
  at::ScalarType type;

  explicit Numbers(const at::Tensor& tensor)
      : begin(static_cast<const std::byte*>(tensor.const_data_ptr())), end(begin), type(tensor.scalar_type()) {
    for (std::int64_t i = 0; i < tensor.dim(); ++i) end += (tensor.size(i) - 1) * tensor.stride(i) * tensor.itemsize();
    end += tensor.itemsize();
  }
  bool meets(const Numbers& other) const { return begin < other.end && other.begin < end; }
  Values values() const {
    return classify_memory(begin, (end - begin) / static_cast<std::int64_t>(c10::elementSize(type)), type);
  }
};

struct Operand {
  Numbers numbers;
  bool dense;
};
using Operands = c10::SmallVector<Operand, 4>;

struct Marked {
  Numbers numbers;
  Producers producers;
};

struct ProducersState {
  // A mask for each layer, and all of a step's results once NaN has arisen. The oldest go first.
  static constexpr std::size_t kMostMarked = 1024;

  std::mutex mutex;
  std::deque<Marked> marked;
  std::uint64_t last_number = 0;
  /// The site of each of the latest autograd nodes, by its sequence number.
  std::vector<std::pair<std::uint64_t, LocalSite>> nodes{1 << 16};
};

/// NaN before Inf, and then the earliest.
std::optional<Producers> producers_of(const ProducersState& state, const Numbers& numbers,
                                      std::optional<Producers> best = {}) {
  for (const auto& [known, producers] : state.marked) {
    if (known.meets(numbers) &&
        (!best || std::pair(!producers.nan, producers.number) < std::pair(!best->nan, best->number)))
      best = producers;
  }
  return best;
}

void follow(const Producers::Call& call, const Operands& inputs, const Operands& outputs) {
  auto& state = per_process<ProducersState>();
  for (const auto& [output, dense] : outputs) {
    // Between the elements of a view are those of others.
    const Values values = dense ? output.values() : 0;
    const std::lock_guard lock(state.mutex);
    std::optional<Producers> cause;
    Values given = 0;
    for (const auto& [input, is_dense] : values != 0 || (!dense && !state.marked.empty()) ? inputs : Operands()) {
      // A copy or a collective may have overwritten what is marked.
      const bool is_overwritten =
          std::ranges::any_of(outputs, [&](const Operand& it) { return it.numbers.meets(input); });
      const Values own = is_overwritten ? 0 : input.values();
      if (is_overwritten || own != 0) cause = producers_of(state, input, cause);
      if (is_dense) given |= own;
    }
    if (dense)
      std::erase_if(state.marked, [&](const Marked& it) {
        return it.numbers.meets(output) &&
               (values != 0 || (output.begin <= it.numbers.begin && it.numbers.end <= output.end));
      });
    if (dense ? values == 0 : !cause) continue;
    if (const bool nan = (values & kNan) != 0; !cause || (nan && !cause->nan)) {
      cause = Producers{call, cause ? cause->first : Producers::Call(), nan, ++state.last_number};
      cause->first.inherited = nan ? (given & kNan) != 0 : given != 0;
    }
    if (state.marked.size() == ProducersState::kMostMarked) state.marked.pop_front();
    state.marked.push_back({output, *cause});
  }
}

/// On an idle stream, work that is queued would make the virtual GPU queue all that follows.
void in_stream_order(c10::DeviceIndex gpu, auto work) {
  // A query hurries a stream that is delayed.
  static const bool kDelayed = integer_from_environment("RANKSAN_STREAM_SEED", 0) != 0;
  const OwnCudaCalls own;
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream(gpu);
  if (!kDelayed && cudaStreamQuery(stream) == cudaSuccess) return work();
  using Work = decltype(work);
  auto queued = std::make_unique<Work>(std::move(work));
  const auto run = [](void* data) { guarded(kTraining, *std::unique_ptr<Work>(static_cast<Work*>(data))); };
  if (cudaLaunchHostFunc(stream, run, queued.get()) == cudaSuccess) std::ignore = queued.release();
}

Operands operands_of(std::span<const at::Tensor> tensors) {
  Operands operands;
  for (const at::Tensor& it : tensors) {
    if (it.is_cuda() && has_infinities(it)) operands.push_back({Numbers(it), it.is_non_overlapping_and_dense()});
  }
  return operands;
}

trace::Producer describe(const Producers::Call& call) {
  if (call.operation == nullptr) return {};
  const auto last_name = [](const std::string& name) { return name.substr(name.rfind(':') + 1); };
  const std::string node = call.node != nullptr ? last_name(c10::demangle(call.node)) : "";
  return {last_name(call.operation), record_local_site(call.site), node == "PyNode" ? "a custom backward" : node,
          call.inherited};
}

}  // namespace

bool follows_producers() {
  static const bool kFollows = std::getenv("RANKSAN_VIRTUAL_GPUS") != nullptr && race::is_wanted();
  return kFollows;
}

void follow_operator(const char* operation, LocalSite site, c10::DeviceIndex gpu, std::span<const at::Tensor> inputs,
                     std::span<const at::Tensor> outputs) {
  Operands written = operands_of(outputs);
  if (written.empty()) return;
  Producers::Call call{operation, site};
  {
    const auto node = torch::autograd::get_current_node();
    auto& state = per_process<ProducersState>();
    const std::lock_guard lock(state.mutex);
    // Autograd has made this operator's node just before its kernel runs.
    const std::uint64_t next = node ? node->sequence_nr() + 1 : at::sequence_number::peek();
    auto& [number, forward_site] = state.nodes[next % state.nodes.size()];
    if (node) {
      const auto& object = *node;
      call.node = typeid(object).name();
      if (number == next) call.site = forward_site;
    } else if (std::exchange(number, next) != next) {
      forward_site = site;
    }
  }
  in_stream_order(gpu,
                  [call, read = operands_of(inputs), written = std::move(written)] { follow(call, read, written); });
}

std::shared_ptr<Producers> find_producers(const at::Tensor& tensor) {
  if (!follows_producers() || !tensor.is_cuda()) return nullptr;
  const auto found = std::make_shared<Producers>();
  in_stream_order(tensor.device().index(), [found, numbers = Numbers(tensor)] {
    auto& state = per_process<ProducersState>();
    const std::lock_guard lock(state.mutex);
    *found = producers_of(state, numbers).value_or(Producers());
  });
  return found;
}

void describe(const Producers& producers, trace::NonFinite& fact) {
  fact.producer = describe(producers.first);
  fact.of_inf = describe(producers.of_inf);
  if (producers.first.operation != nullptr && fact.stage != trace::NonFinite::kInput) fact.nan = producers.nan;
}

}  // namespace ranksan::probe
