#include "harness/checks/tests/script.hpp"

namespace ranksan::checks::test {
namespace {

using testing::HasSubstr;

void add_gpus(Script::Rank& rank, const std::vector<std::string>& uuids) {
  for (int device = 0; device < std::ssize(uuids); ++device) rank.add(trace::Gpu{device, uuids[device], "GPU"});
}

TEST(DuplicateDevice, GoesByPhysicalGpuNotByOrdinal) {
  for (const bool same : {true, false}) {
    Script job(2);
    for (const int rank : {0, 1}) {
      add_gpus(job[rank], {same || rank == 0 ? "a" : "b"});
      job[rank].issue(on_nccl(all_reduce()), job.line(5), Script::kDefaultGroup, trace::kBlocking, 0);
    }
    EXPECT_EQ(summary(job), same ? "duplicate-device of no rank" : "clean");
  }
}

TEST(DuplicateDevice, GlooMayShareAGpu) {
  Script job(2);
  for (auto& rank : job.ranks) {
    add_gpus(rank, {"a"});
    rank.issue(all_reduce(), job.line(5), Script::kDefaultGroup, trace::kBlocking, 0);
  }
  EXPECT_EQ(summary(job), "clean");
}

TEST(StrayContext, OnlyOnAGpuWhereAnotherRankWorksAndThisOneDoesNot) {
  Script job(2);
  for (const int rank : {0, 1}) {
    add_gpus(job[rank], {"a", "b", "spare"});
    for (const int device : {rank, 2}) job[rank].add(trace::Context{device, job.line(3)});
    job[rank].complete(
        job[rank].issue(on_nccl(all_reduce()), job.line(5), Script::kDefaultGroup, 0, static_cast<std::int8_t>(rank)));
  }
  EXPECT_EQ(summary(job), "clean");
  job[1].add(trace::Context{0, job.line(4)});
  EXPECT_EQ(summary(job), "stray-context of rank 1");
  EXPECT_EQ(lines(job), std::vector{4});
  EXPECT_EQ(job.findings().at(0).message, "rank 1 opened a CUDA context on cuda:0, which is rank 0's GPU");
  job[0].add(trace::Context{1, job.line(4)});
  EXPECT_EQ(job.findings().at(0).message, "ranks 0-1 opened CUDA contexts on other ranks' GPUs");
  for (const int rank : {0, 1}) job[rank].add(trace::Model{2, "DDP", {0, 1}, {}, {0, 1}});
  EXPECT_EQ(summary(job), "clean");
}

template <typename RowOf>
void train_on(Script& job, int steps, RowOf row_of) {
  job.tick_length = 1;
  for (int step = 0; step < steps; ++step) {
    for (int rank = 0; rank < std::ssize(job.ranks); ++rank) {
      std::vector<std::uint64_t> rows;
      for (int row = 0; row < 8; ++row) rows.push_back(row_of(rank, 8 * step + row));
      job[rank].step(rows);
    }
  }
}

TEST(DuplicateShards, NamesTheFewRanksThatShareAShard) {
  Script job(6);
  train_on(job, 4, [](int rank, int row) { return 1000 * std::max(rank, 1) + row; });
  EXPECT_EQ(summary(job), "duplicate-shards of ranks 0-1");
}

TEST(DuplicateShards, AreFoundWhereOneRankReadsForAll) {
  Script job(2);
  for (std::uint32_t epoch = 0; epoch < 2; ++epoch) {
    job[0].add(trace::PassTrained{epoch + 1, {.backwards = 4 * epoch + 1}});
    train_on(job, 4, [&](int, int row) { return 1000 * epoch + row; });
  }
  EXPECT_THAT(summary(job), testing::StartsWith("duplicate-shards"));
}

TEST(DuplicateShards, ShardsThatChangeHandsEachEpochAreNone) {
  Script job(2);
  train_on(job, 40, [](int rank, int row) { return 1000 * ((rank + row / 80) % 2) + row % 80; });
  EXPECT_EQ(summary(job), "clean");
}

TEST(DuplicateShards, NorIsSortedDataWithRunsOfEqualRows) {
  Script job(2);
  train_on(job, 40, [](int rank, int row) { return (2 * row + rank) / 6; });
  EXPECT_EQ(summary(job), "clean");
}

TEST(DuplicateShards, NorValidationThatKeepsGradientsOn) {
  Script job(2);
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (auto& rank : job.ranks) {
      for (std::uint64_t batch = 0; batch < 40; batch += 4) rank.forward({batch, batch + 1, batch + 2, batch + 3});
    }
    train_on(job, 4, [](int rank, int row) { return 1000 * (rank + 1) + row; });
  }
  EXPECT_EQ(summary(job), "clean");
}

TEST(ReplicaDivergence, NamesTheParameterTheStepAndTheMinority) {
  Script job(3);
  for (std::uint32_t step = 0; step < 8; ++step) {
    for (int rank = 0; rank < 3; ++rank) job[rank].digest(step, {step, rank == 2 && step >= 4 ? 99 : step});
  }
  EXPECT_EQ(summary(job), "replica-divergence of rank 2");
  EXPECT_THAT(job.findings()[0].message, HasSubstr("differ in bias, first seen at step 4"));
}

TEST(ReplicaDivergence, OfTwoRanksBlamesTheOneThatChangedBeforeTraining) {
  Script job(2);
  for (std::uint32_t step = 0; step < 4; ++step) {
    job[0].digest(step, {step == 0 ? 1 : 50 + step, 1});
    job[1].digest(step, {std::max(step, 1U), 1});
  }
  EXPECT_EQ(summary(job), "replica-divergence of rank 0");
}

TEST(ReplicaDivergence, LocalSgdIsByDesignOnlyIfItAverages) {
  for (const bool averages : {true, false}) {
    Script job(2);
    job.train(1);
    for (std::uint64_t rank = 0; rank < 2; ++rank) {
      for (std::uint32_t step = 2; step < 8; ++step) job.ranks[rank].digest(step, {1 + rank, 1}, true);
      if (averages) job.ranks[rank].run(all_reduce(161), job.line(20));
    }
    job.end();
    EXPECT_EQ(summary(job), averages ? "clean" : "replica-divergence of no rank");
  }
}

TEST(ReplicaDivergence, AnAverageIsAsLargeAsTheLargestParameterThatDiffers) {
  // The weight has 160 elements, and the bias one.
  const auto is_excused = [](bool weight_differs, const std::vector<std::int64_t>& reductions, int steps = 1) {
    Script job(2);
    for (int step = 0; step < steps; ++step) {
      job.train(1);
      for (auto& rank : job.ranks) {
        for (const std::int64_t elements : reductions) rank.run(all_reduce(elements), job.line(20));
      }
    }
    for (std::uint64_t rank = 0; rank < 2; ++rank)
      job.ranks[rank].digest(9, {weight_differs ? 1 + rank : 1, 1 + rank}, true);
    job.end();
    return summary(job) == "clean";
  };
  EXPECT_TRUE(is_excused(true, {64, 64, 33})) << "buckets";
  EXPECT_TRUE(is_excused(false, {1}));
  EXPECT_FALSE(is_excused(true, {100}, 4)) << "a confusion matrix in every step";
}

/// A step for each letter: the replicas are equal (=) or differ (x) as it begins. Between steps, the job may load
/// a state (L), broadcast (B) or average (A). The replicas are equal at the end.
std::string after_history(std::string_view history, bool local_steps = false) {
  Script job(2);
  for (std::uint64_t rank = 0; rank < 2; ++rank) {
    auto& it = job.ranks[rank];
    it.digest(0, {1, 1});
    for (const char event : history) {
      const std::uint32_t step = it.progress().backwards + 1;
      if (event == 'L')
        it.add(trace::Origin{.what = trace::Origin::kState, .progress = it.progress(), .after_model = true});
      if (event == 'B') it.run({.op = Op::kBroadcast, .dtype = kFloat, .root = 0, .elements = 161}, job.line(20));
      if (event == 'A') it.run(all_reduce(161), job.line(21));
      if (event != '=' && event != 'x') continue;
      it.digest(step, {step, event == 'x' ? 50 + rank : step}, local_steps);
      it.step();
    }
    it.add(trace::Digest{Script::kModel, it.progress().backwards, 99, local_steps, true, 0,
                         std::vector<std::uint64_t>{7, 7}});
  }
  job.end();
  return summary(job);
}

TEST(ReplicaDivergence, IsNotErasedByMakingTheReplicasEqualAgain) {
  for (const char* history :
       {"=xxxxL", "=xxxxB", "=xxxxA", "==xL", "=xxB===", "=xL=xL=xL", "=xxx===", "=xxxx", "xxxxL"})
    EXPECT_EQ(after_history(history), "replica-divergence of no rank") << history;
  EXPECT_EQ(after_history("=xxxxL", /*local_steps=*/true), "replica-divergence of no rank");
}

TEST(ReplicaDivergence, WeightsThatAreMovedBackOrAveragedDifferByDesign) {
  for (const char* history : {"=x", "=x=x=x=xxxx", "=x=x=x=xxxxL", "xxxxxx", "=====L"})
    EXPECT_EQ(after_history(history), "clean") << history;
  for (const char* history : {"=xxxA=xxxA", "=xxxA=xxxL", "=xxx=xxx"})
    EXPECT_EQ(after_history(history, /*local_steps=*/true), "clean") << history;
}

// After the first eight, only even steps are compared, and those are the ones at which SAM has moved the weights.
TEST(ReplicaDivergence, WeightsThatWereMovedBackBeforeRaiseNoAlarmWhileTheJobRuns) {
  Script job(2);
  for (std::uint64_t rank = 0; rank < 2; ++rank) {
    for (const std::uint32_t step : {0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14})
      job.ranks[rank].digest(step, {1, step > 0 && step % 2 == 0 ? 50 + rank : 1});
  }
  EXPECT_EQ(summary(job), "clean");
}

TEST(ReplicaDivergence, IsCheckedOnlyByReadableDigestsFromTraining) {
  const auto is_checked = [](std::uint32_t step, bool closing, std::uint64_t parameter) {
    Script job(2);
    for (auto& rank : job.ranks) {
      rank.digest(0, {1, 1});
      rank.add(trace::Digest{Script::kModel, step, 9, false, closing, 0, std::vector{parameter, parameter}});
    }
    job.train(3);
    job.end();
    const auto coverage = job.result().coverage;
    return std::ranges::find(coverage, &kReplicaDivergence, &Coverage::kind)->is_checked();
  };
  EXPECT_TRUE(is_checked(2, false, 5));
  EXPECT_FALSE(is_checked(0, false, 5));
  EXPECT_FALSE(is_checked(3, true, 5));
  EXPECT_FALSE(is_checked(2, false, 0));
}

TEST(StreamMismatch, ComparesTheForwardsStreamWithTheAccumulators) {
  Script job(2);
  for (auto& rank : job.ranks) rank.add(trace::GradientStream{Script::kModel, "weight", 7, 7, job.line(11)});
  job.train(1);
  EXPECT_EQ(summary(job), "clean");
  job[1].add(trace::GradientStream{Script::kModel, "weight", 0, 7, job.line(11)});
  job.end();
  EXPECT_EQ(summary(job), "stream-mismatch of rank 1");
  EXPECT_EQ(lines(job), (std::vector{5, 11}));
}

std::string after_epochs(bool shuffles, const std::vector<std::pair<std::uint64_t, int>>& orders_and_steps) {
  Script job(2);
  for (const auto& [order, steps] : orders_and_steps) {
    for (auto& rank : job.ranks) rank.begin_pass({.shuffles = shuffles}, order);
    job.train(steps);
  }
  job.end();
  return summary(job);
}

TEST(RepeatedEpochOrder, NeedsAShufflingSamplerAndTwoTrainedEpochs) {
  EXPECT_EQ(after_epochs(true, {{1, 4}, {1, 4}}), "repeated-epoch-order of no rank");
  EXPECT_EQ(after_epochs(false, {{1, 4}, {1, 4}}), "clean");
  EXPECT_EQ(after_epochs(true, {{1, 4}, {2, 4}}), "clean");
  EXPECT_EQ(after_epochs(true, {{1, 0}, {1, 0}}), "clean") << "validation";
  EXPECT_EQ(after_epochs(true, {{1, 2}, {1, 4}}), "clean") << "a trial run";
}

}  // namespace
}  // namespace ranksan::checks::test
