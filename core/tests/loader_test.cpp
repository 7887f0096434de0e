#include "ranksan/loader.hpp"

#include <ATen/ATen.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <numeric>
#include <set>

#include "throws.hpp"

namespace ranksan {
namespace {

using Indices = std::vector<int64_t>;
using testing::ElementsAre;

static_assert(std::ranges::input_range<Epoch>);

Dataset numbers(int64_t size) { return Dataset::from_tensors({at::arange(size)}); }

std::vector<Indices> drain(Epoch epoch) {
  std::vector<Indices> batches;
  for (const Batch& batch : epoch) {
    batches.emplace_back(batch[0].const_data_ptr<int64_t>(), batch[0].const_data_ptr<int64_t>() + batch[0].numel());
  }
  return batches;
}

TEST(Sampler, WithoutPaddingGivesEachSampleOnceAndResumesAnywhere) {
  for (int size = 0; size < 20; ++size) {
    for (int count = 1; count < 7; ++count) {
      Indices seen;
      for (int rank = 0; rank < count; ++rank) {
        const DistributedSampler sampler(size, {rank, count}, {.seed = 3, .remainder = Remainder::keep});
        const Indices shard = sampler.indices(2);
        ASSERT_EQ(std::ssize(shard), sampler.size());
        for (int consumed = 0; consumed <= sampler.size(); ++consumed) {
          ASSERT_EQ(sampler.indices(2, consumed), Indices(shard.begin() + consumed, shard.end()));
        }
        seen.insert(seen.end(), shard.begin(), shard.end());
      }
      Indices all(size);
      std::iota(all.begin(), all.end(), 0);
      std::ranges::sort(seen);
      ASSERT_EQ(seen, all);
    }
  }
}

TEST(Loader, BatchesItsShard) {
  LoaderOptions options{.batch_size = 2, .shuffle = false};
  EXPECT_THAT(drain(DataLoader(numbers(5), options).epoch(0)), ElementsAre(Indices{0, 1}, Indices{2, 3}, Indices{4}));
  EXPECT_THAT(drain(DataLoader(numbers(0), options).epoch(0)), ElementsAre());
  options.shard = Shard{1, 2};
  EXPECT_THAT(drain(DataLoader(numbers(5), options).epoch(0)), ElementsAre(Indices{1, 3}, Indices{0}));
  options.drop_last = true;
  EXPECT_THAT(drain(DataLoader(numbers(5), options).epoch(0)), ElementsAre(Indices{1, 3}));
}

TEST(Loader, EveryKindOfWorkerGivesTheSameEpochsAndResumes) {
  const Dataset samples =
      Dataset::from_samples(50, [](int64_t index) { return Batch{at::full({}, index, at::kLong)}; });
  const DataLoader plain(numbers(50), {.batch_size = 4});
  const auto expected = drain(plain.epoch(1));
  EXPECT_NE(expected, drain(plain.epoch(2)));
  for (const WorkerKind kind : {WorkerKind::thread, WorkerKind::process}) {
    const DataLoader loader(samples, {.batch_size = 4, .workers = 3, .worker_kind = kind});
    EXPECT_EQ(drain(loader.epoch(1)), expected);

    Epoch interrupted = loader.epoch(1);
    for ([[maybe_unused]] const Batch& batch : interrupted) {
      if (interrupted.position() == 5) break;
    }
    const std::vector rest(expected.begin() + 5, expected.end());
    EXPECT_EQ(drain(loader.epoch(1, interrupted.position())), rest);
    EXPECT_EQ(drain(std::move(interrupted)), rest);
    EXPECT_TRUE(loader.epoch(1).next());  // Abandoned while its workers are ahead.
  }
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a worker process is left";
}

TEST(Loader, AWorkersFailureReachesTheCallerAtItsBatch) {
  const auto failing_at_two = [](const std::function<void()>& fail, int workers, WorkerKind kind) {
    const auto sample = [fail](int64_t index) {
      if (index == 2) fail();
      return Batch{at::zeros({1})};
    };
    const DataLoader loader(Dataset::from_samples(4, sample),
                            {.shuffle = false, .workers = workers, .worker_kind = kind});
    Epoch epoch = loader.epoch(0);
    EXPECT_TRUE(epoch.next() && epoch.next());
    return epoch;
  };
  const auto throws = [] { throw std::domain_error("corrupt file"); };
  for (const int workers : {0, 2}) {
    Epoch epoch = failing_at_two(throws, workers, WorkerKind::thread);
    EXPECT_THROW(epoch.next(), std::domain_error);
    EXPECT_TRUE(epoch.next());
    EXPECT_FALSE(epoch.next());
  }
  EXPECT_ERROR("threw: corrupt file", failing_at_two(throws, 2, WorkerKind::process).next());
  EXPECT_ERROR("exited with status 3", failing_at_two([] { _exit(3); }, 2, WorkerKind::process).next());
  EXPECT_ERROR("killed by signal 15", failing_at_two([] { raise(SIGTERM); }, 2, WorkerKind::process).next());
}

TEST(Loader, WorkerProcessesDrawDifferentButRepeatableRandomNumbers) {
  const Dataset noise{6, [](auto /*indices*/) { return Batch{at::randint(int64_t{1} << 60, {1}, at::kLong)}; }};
  const DataLoader loader(noise, {.workers = 2, .worker_kind = WorkerKind::process});
  std::set<Indices> distinct;
  for (const int epoch : {0, 1, 0}) {
    for (const Indices& batch : drain(loader.epoch(epoch))) distinct.insert(batch);
  }
  EXPECT_EQ(distinct.size(), 12);
}

TEST(Loader, NamesBadInput) {
  EXPECT_ERROR("batch_size is 0", DataLoader(numbers(4), {.batch_size = 0}));
  EXPECT_ERROR("workers is -1", DataLoader(numbers(4), {.workers = -1}));
  EXPECT_ERROR("prefetch is 0", DataLoader(numbers(4), {.prefetch = 0}));
  EXPECT_ERROR("no shard 2 among 2", DataLoader(numbers(4), {.shard = Shard{2, 2}}));
  EXPECT_ERROR("no function", DataLoader(Dataset{4}));
  EXPECT_ERROR("batch 5 of an epoch of 4", DataLoader(numbers(4)).epoch(0, 5));
  EXPECT_ERROR("size is -1", DistributedSampler(-1, {}));
  EXPECT_ERROR("after 5 samples", DistributedSampler(4, {}).indices(0, 5));
  EXPECT_ERROR("tensor 1 has 3 rows", Dataset::from_tensors({at::zeros({4}), at::zeros({3})}));
  const Dataset ragged = Dataset::from_samples(2, [](int64_t index) { return Batch(index + 1, at::zeros({1})); });
  EXPECT_ERROR("sample 1 has 2 fields", DataLoader(ragged, {.batch_size = 2, .shuffle = false}).epoch(0).next());
}

}  // namespace
}  // namespace ranksan
