#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ranksan/group.hpp"
#include "ranksan/sampler.hpp"

namespace ranksan {

/// One tensor for each field of the data, such as {inputs, targets}.
using Batch = std::vector<at::Tensor>;

struct Dataset {
  int64_t size = 0;
  /// Makes the batch of these samples. Worker threads call it at the same time.
  std::function<Batch(std::span<const int64_t> indices)> fetch;

  /// Sample i is row i of each tensor.
  static Dataset from_tensors(std::vector<at::Tensor> fields);
  /// Stacks the fields of single samples.
  static Dataset from_samples(int64_t size, std::function<std::vector<at::Tensor>(int64_t index)> sample);
};

enum class WorkerKind {
  thread,
  /// Forked, for a dataset that is not thread-safe. Refused while a World exists.
  process,
};

struct LoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = true;
  /// Must be equal on all ranks.
  int64_t seed = 0;
  /// Leave out a last batch that is not full.
  bool drop_last = false;
  Remainder remainder = Remainder::pad;
  /// Unset: Shard::current(), asked anew for each epoch.
  std::optional<Shard> shard;
  /// With 0, the consuming thread fetches.
  int workers = 0;
  WorkerKind worker_kind = WorkerKind::thread;
  /// How many batches each worker may be ahead.
  int prefetch = 2;
  /// Where batches are delivered. Unset: the World's device; with no World, where the dataset made them.
  std::optional<at::Device> device;
  /// Stage batches for a GPU in pinned memory, so that the host does not wait for the copy.
  bool pin_memory = true;
};

/// One pass over this rank's batches. A loop that stops early can be continued by another.
/// It may outlive its loader, and its end stops its workers.
class Epoch {
 public:
  class Iterator;

  Epoch(Epoch&&) noexcept;
  Epoch& operator=(Epoch&&) noexcept;
  ~Epoch();

  /// The next batch, or nothing at the end. Rethrows what the dataset threw for that batch.
  std::optional<Batch> next();
  /// The number of batches taken or skipped: what a checkpoint saves to resume from here.
  int64_t position() const;
  int64_t remaining() const;
  /// A collective: shortens the pass to the fewest batches that any member has left, and returns that number.
  int64_t agree_on_batch_count(const Group& group);

  Iterator begin();
  std::default_sentinel_t end() const { return {}; }

 private:
  friend class DataLoader;
  struct State;
  explicit Epoch(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

class Epoch::Iterator {
 public:
  using value_type = Batch;
  using difference_type = std::ptrdiff_t;

  explicit Iterator(Epoch& epoch) : epoch_(&epoch), batch_(epoch.next()) {}
  const Batch& operator*() const { return *batch_; }
  Iterator& operator++() {
    batch_.reset();  // Frees its memory before the next batch takes more.
    batch_ = epoch_->next();
    return *this;
  }
  void operator++(int) { ++*this; }
  bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

 private:
  Epoch* epoch_;
  std::optional<Batch> batch_;
};

inline Epoch::Iterator Epoch::begin() { return Iterator(*this); }

/// Shards, shuffles, batches and prefetches a dataset. It may be built before the World.
class DataLoader {
 public:
  explicit DataLoader(Dataset dataset, LoaderOptions options = {});

  /// The number of batches in an epoch that begins now.
  int64_t size() const;
  /// Begins a pass, whose order depends on `number`. To resume one, give its Epoch::position().
  [[nodiscard]] Epoch epoch(int64_t number, int64_t position = 0) const;

 private:
  std::shared_ptr<const Dataset> dataset_;
  LoaderOptions options_;
  int64_t id_;
};

}  // namespace ranksan
