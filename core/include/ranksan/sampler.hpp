#pragma once

#include <cstdint>
#include <vector>

namespace ranksan {

/// One of `count` parts of a dataset. `Shard{}` is all of it.
struct Shard {
  int rank = 0;
  int count = 1;

  /// This rank's part in the World that exists now; all of the data if there is none.
  static Shard current();
  bool operator==(const Shard&) const = default;
};

/// What happens to the samples that do not divide evenly between the shards.
enum class Remainder {
  pad,   ///< Repeat samples until the shards are equal, as Python does by default.
  drop,  ///< Leave them out: Python's `drop_last=True`.
  keep,  ///< Each sample exactly once, in shards that may differ by one. For evaluation.
};

struct SamplerOptions {
  bool shuffle = true;
  /// Must be equal on all ranks.
  int64_t seed = 0;
  Remainder remainder = Remainder::pad;
};

/// Gives the same indices as Python's DistributedSampler. It keeps no position and no epoch, so a
/// checkpoint needs only the two arguments of indices().
class DistributedSampler {
 public:
  DistributedSampler(int64_t dataset_size, Shard shard, SamplerOptions options = {});

  /// The number of samples in this shard.
  int64_t size() const;
  /// This shard's indices for an epoch, without the first `consumed`.
  std::vector<int64_t> indices(int64_t epoch, int64_t consumed = 0) const;

 private:
  int64_t dataset_size_;
  Shard shard_;
  SamplerOptions options_;
};

}  // namespace ranksan
