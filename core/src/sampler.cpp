#include "ranksan/sampler.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randperm.h>

#include "require.hpp"

namespace ranksan {

using detail::require;

DistributedSampler::DistributedSampler(int64_t dataset_size, Shard shard, SamplerOptions options)
    : dataset_size_(dataset_size), shard_(shard), options_(options) {
  require(dataset_size >= 0, "the dataset's size is ", dataset_size, ", but must not be negative");
  require(shard.rank >= 0 && shard.rank < shard.count, "there is no shard ", shard.rank, " among ", shard.count);
}

int64_t DistributedSampler::size() const {
  const int64_t left_over = dataset_size_ % shard_.count;
  const bool one_more = (options_.remainder == Remainder::pad && left_over > 0) ||
                        (options_.remainder == Remainder::keep && shard_.rank < left_over);
  return dataset_size_ / shard_.count + (one_more ? 1 : 0);
}

std::vector<int64_t> DistributedSampler::indices(int64_t epoch, int64_t consumed) const {
  require(consumed >= 0 && consumed <= size(), "cannot resume after ", consumed, " samples of a shard of ", size());
  at::Tensor order;
  if (options_.shuffle) {
    const uint64_t seed = static_cast<uint64_t>(options_.seed) + static_cast<uint64_t>(epoch);
    order = at::randperm(dataset_size_, at::detail::createCPUGenerator(seed), at::kLong);
  }
  const int64_t* shuffled = options_.shuffle ? order.const_data_ptr<int64_t>() : nullptr;

  std::vector<int64_t> result;
  result.reserve(size() - consumed);
  for (int64_t turn = consumed, turns = size(); turn < turns; ++turn) {
    // The shards take turns, and padding wraps round to the start.
    const int64_t place = (turn * shard_.count + shard_.rank) % dataset_size_;
    result.push_back(shuffled != nullptr ? shuffled[place] : place);
  }
  return result;
}

}  // namespace ranksan
