#include "ranksan/loader.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <random>

#include "gpu.hpp"
#include "marker.hpp"
#include "prefetcher.hpp"
#include "ranksan/world.hpp"
#include "require.hpp"
#include "worker_process.hpp"

namespace ranksan {
namespace {

using detail::Marker;
using detail::MarkerInputs;
using detail::require;

constexpr size_t kMarkedIndices = 64;
std::atomic<int64_t> next_loader_id = 0;

Shard shard_now(const LoaderOptions& options) { return options.shard.value_or(Shard::current()); }

DistributedSampler sampler_for(const Dataset& dataset, const LoaderOptions& options) {
  return {dataset.size, shard_now(options), {options.shuffle, options.seed, options.remainder}};
}

// Resolves a GPU without an index here, as a worker thread would take it for GPU 0.
std::optional<at::Device> device_now(const LoaderOptions& options) {
  const World* world = World::current();
  if (!options.device) return world != nullptr ? std::optional(world->device()) : std::nullopt;
  if (!options.device->is_cuda() || options.device->has_index()) return options.device;
  if (world != nullptr && world->device().is_cuda()) return world->device();
  return at::Device(at::kCUDA, detail::current_gpu());
}

}  // namespace

Dataset Dataset::from_tensors(std::vector<at::Tensor> fields) {
  require(!fields.empty(), "a dataset needs at least one tensor");
  for (size_t field = 0; field < fields.size(); ++field) {
    require(fields[field].defined() && fields[field].dim() > 0, "the dataset's tensor ", field, " has no rows");
    require(fields[field].size(0) == fields[0].size(0), "the dataset's tensor ", field, " has ", fields[field].size(0),
            " rows, but tensor 0 has ", fields[0].size(0));
  }
  const int64_t size = fields[0].size(0);
  return {size, [fields = std::move(fields)](std::span<const int64_t> indices) {
            const at::Tensor rows = at::tensor(at::IntArrayRef(indices.data(), indices.size()));
            Batch batch;
            for (const at::Tensor& field : fields) batch.push_back(field.index_select(0, rows.to(field.device())));
            return batch;
          }};
}

Dataset Dataset::from_samples(int64_t size, std::function<std::vector<at::Tensor>(int64_t)> sample) {
  require(sample != nullptr, "the dataset has no function to make a sample");
  return {size, [sample = std::move(sample)](std::span<const int64_t> indices) {
            std::vector<std::vector<at::Tensor>> columns;
            for (size_t row = 0; row < indices.size(); ++row) {
              std::vector<at::Tensor> fields = sample(indices[row]);
              if (row == 0) columns.resize(fields.size());
              require(fields.size() == columns.size(), "sample ", indices[row], " has ", fields.size(),
                      " fields, but sample ", indices[0], " has ", columns.size());
              for (size_t field = 0; field < fields.size(); ++field) columns[field].push_back(std::move(fields[field]));
            }
            Batch batch;
            for (const auto& column : columns) batch.push_back(at::stack(column));
            return batch;
          }};
}

struct Epoch::State {
  int64_t loader_id;
  std::shared_ptr<const Dataset> dataset;
  LoaderOptions options;
  Shard shard;
  std::optional<at::Device> device;
  std::vector<int64_t> indices;
  int64_t position;
  int64_t end;
  std::deque<detail::WorkerProcess> processes;
  std::unique_ptr<detail::Prefetcher<Batch>> prefetcher;  // Last, so that its threads end first.

  bool feeds_gpu() const { return device && device->is_cuda(); }

  Batch fetch(int64_t number) const {
    const int64_t first = number * options.batch_size;
    return dataset->fetch(std::span(indices).subspan(first, std::min(options.batch_size, std::ssize(indices) - first)));
  }

  Batch pinned(Batch batch) const {
    if (!options.pin_memory || !feeds_gpu()) return batch;
    for (at::Tensor& field : batch) {
      if (field.defined() && field.is_cpu()) field = field.pin_memory();
    }
    return batch;
  }

  void fork_workers(int64_t epoch) {
    const auto answer = [this, epoch](int64_t number) {
      if (at::get_num_threads() > 1) at::set_num_threads(1);  // The parent's OpenMP threads do not exist here.
      // Each child inherits the same generator, so all would draw the same augmentations in every epoch.
      std::seed_seq ingredients{options.seed, int64_t{shard.rank}, epoch, number};
      at::Generator generator = at::detail::getDefaultCPUGenerator();
      generator.set_current_seed(std::mt19937_64(ingredients)());
      return torch::jit::pickle_save(fetch(number));
    };
    for (int worker = 0; worker < options.workers; ++worker) processes.emplace_back(answer);
  }

  void start_workers(int64_t epoch) {
    if (options.worker_kind == WorkerKind::process) fork_workers(epoch);
    // A new thread starts on GPU 0, and pinning memory there would open a context on it.
    const World* world = World::current();
    const at::Device home = feeds_gpu() ? *device : world != nullptr ? world->device() : at::kCPU;
    const auto make = [this, home](int worker, int64_t number) {
      at::internal::lazy_init_num_threads();
      if (home.is_cuda()) detail::select_gpu(home.index());
      if (processes.empty()) return pinned(fetch(number));
      return pinned(torch::jit::pickle_load(processes[worker].ask(number)).toTensorVector());
    };
    prefetcher = std::make_unique<detail::Prefetcher<Batch>>(make, position, end, options.workers,
                                                             int64_t{options.workers} * options.prefetch);
  }
};

Epoch::Epoch(std::unique_ptr<State> state) : state_(std::move(state)) {}
Epoch::Epoch(Epoch&&) noexcept = default;
Epoch& Epoch::operator=(Epoch&&) noexcept = default;
Epoch::~Epoch() = default;

std::optional<Batch> Epoch::next() {
  State& state = *state_;
  const Marker marker("DataLoader.__next__", state.loader_id);
  if (remaining() == 0) {
    const Marker exhausted("DataLoader.exhausted", state.loader_id);
    return std::nullopt;
  }
  require(state.shard == shard_now(state.options),
          "the World changed after this epoch began, so its shard is out of date: call epoch() again");
  const int64_t number = state.position++;
  Batch batch = state.prefetcher ? state.prefetcher->take() : state.pinned(state.fetch(number));
  for (at::Tensor& field : batch) {
    if (state.device && field.defined()) field = field.to(*state.device, /*non_blocking=*/state.feeds_gpu());
  }
  return batch;
}

int64_t Epoch::position() const { return state_->position; }
int64_t Epoch::remaining() const { return state_->end - state_->position; }

int64_t Epoch::agree_on_batch_count(const Group& group) {
  state_->end = state_->position + group.minimum(remaining());
  return remaining();
}

DataLoader::DataLoader(Dataset dataset, LoaderOptions options)
    : dataset_(std::make_shared<const Dataset>(std::move(dataset))), options_(options), id_(next_loader_id++) {
  const Marker marker("DataLoader.__init__", id_);
  require(dataset_->fetch != nullptr, "the dataset has no function to fetch a batch");
  require(options.batch_size > 0, "batch_size is ", options.batch_size, ", but must be positive");
  require(options.workers >= 0, "workers is ", options.workers, ", but must not be negative");
  require(options.prefetch > 0, "prefetch is ", options.prefetch, ", but must be positive");
  sampler_for(*dataset_, options_);  // Checks the size and the shard.
}

int64_t DataLoader::size() const {
  const int64_t samples = sampler_for(*dataset_, options_).size();
  const bool short_batch = !options_.drop_last && samples % options_.batch_size != 0;
  return samples / options_.batch_size + (short_batch ? 1 : 0);
}

Epoch DataLoader::epoch(int64_t number, int64_t position) const {
  require(position >= 0 && position <= size(), "cannot resume at batch ", position, " of an epoch of ", size());
  const bool forks = options_.workers > 0 && options_.worker_kind == WorkerKind::process;
  require(!forks || World::current() == nullptr,
          "worker processes are refused under distributed training: a child forked after CUDA, NCCL or Gloo has "
          "started inherits their locks but not their threads. Use WorkerKind::thread");

  auto state = std::make_unique<Epoch::State>(id_, dataset_, options_, shard_now(options_), device_now(options_),
                                              sampler_for(*dataset_, options_).indices(number), position, size());
  const Marker marker("DataLoader.__iter__", [&] {
    const auto first = at::IntArrayRef(state->indices).slice(0, std::min(state->indices.size(), kMarkedIndices));
    return MarkerInputs{id_, options_.shuffle, options_.seed, number, state->shard.count, state->shard.rank, first};
  });
  if (options_.workers > 0) state->start_workers(number);
  return Epoch(std::move(state));
}

}  // namespace ranksan
