// Samples and replicas of jobs without DDP, and late in a run.
#include <random>

#include "harness/checks/tests/script.hpp"

namespace ranksan::checks::test {
namespace {

using testing::HasSubstr;
using Rows = std::vector<std::uint64_t>;
constexpr const char* kShards = "duplicate-shards of no rank";
constexpr const char* kReplicas = "replica-divergence of no rank";

Rows rows_from(std::uint64_t first, std::size_t count = 8) {
  Rows rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

/// `describe` fills in each step's samples. A step that it leaves without rows is not sampled.
void train(Script& job, int steps, auto describe) {
  job.tick_length = 1;
  for (int step = 1; step <= steps; ++step) {
    for (int rank = 0; rank < std::ssize(job.ranks); ++rank) {
      job[rank].forward();
      trace::Samples samples{Script::kModel, job[rank].progress(), Script::kForwardLine};
      describe(rank, step, samples);
      if (!samples.rows.empty()) job[rank].add(samples);
      job[rank].backward();
    }
  }
}

bool is_sampled(int step) { return step <= 512 || step % 64 < 4; }

Coverage::Status status_of(const Script& job, const Kind& kind) {
  const auto coverage = job.result().coverage;
  return std::ranges::find(coverage, &kind, &Coverage::kind)->status;
}

TEST(DuplicateShards, BeginsLateInStepOrOneStepApart) {
  for (const int lag : {0, 1}) {
    Script job(2);
    train(job, 1400, [&](int rank, int step, trace::Samples& it) {
      if (is_sampled(step)) it.rows = rows_from(step < 1200 ? 16 * step + 8 * rank : 16 * (step + lag * rank));
    });
    EXPECT_EQ(summary(job), kShards) << lag;
    EXPECT_THAT(job.findings().at(0).notes, testing::Contains("it was first seen at step 1216"));
  }
}

TEST(DuplicateShards, NotInALongRunOnFewDistinctRows) {
  std::mt19937 random(7);
  for (const int distinct : {2, 50, 5000}) {
    Script job(2);
    train(job, 3000, [&](int, int step, trace::Samples& it) {
      for (int row = 0; row < 8 && is_sampled(step); ++row) it.rows.push_back(random() % distinct);
    });
    EXPECT_EQ(summary(job), "clean") << distinct;
  }
}

TEST(DuplicateShards, EqualInputsAreRightOnlyIfTheLossesDifferWithoutRandomNumbers) {
  const auto with = [](double gap, bool own_draws) {
    Script job(2);
    train(job, 12, [&](int rank, int step, trace::Samples& it) {
      it.rows = rows_from(8 * step);
      it.loss = {1 + gap * rank};
      it.draws = own_draws ? rank + 1 : 0;
    });
    return summary(job);
  };
  EXPECT_EQ(with(0.1, false), "clean");
  EXPECT_EQ(with(0.1, true), kShards);
  EXPECT_EQ(with(1e-7, false), kShards);
}

TEST(DuplicateShards, PairsThatSplitSequencesMayStillRepeatEachOther) {
  Script job(4);
  train(job, 12, [](int rank, int step, trace::Samples& it) {
    it.rows = rows_from(8 * step);
    it.loss = {1.0 + rank % 2};
  });
  EXPECT_EQ(summary(job), kShards);
}

TEST(DuplicateShards, ActivationsSentAllToAllSplitASequenceUnlessCountsComeFirst) {
  for (const bool experts : {false, true}) {
    Script job(2);
    train(job, 12, [&](int rank, int step, trace::Samples& it) {
      it.rows = rows_from(8 * step);
      if (experts) job[rank].run({.op = Op::kAllToAll, .dtype = 4}, job.line(7));
      job[rank].run({.op = Op::kAllToAll, .dtype = kFloat}, job.line(8));
    });
    EXPECT_EQ(summary(job), experts ? kShards : "clean");
  }
}

TEST(DuplicateShards, WithoutAnOptimizerOnlyIfTheWeightsChange) {
  for (const bool change : {false, true}) {
    Script job(2);
    train(job, 8, [&](int rank, int step, trace::Samples& it) {
      it.rows = rows_from(8 * step);
      it.unstepped = true;
      job[rank].digest(step, {change ? 1U + step : 1U, 1});
    });
    EXPECT_EQ(summary(job), change ? kShards : "clean");
    EXPECT_EQ(status_of(job, kDuplicateShards), change ? Coverage::Status::kChecked : Coverage::Status::kNotApplicable);
  }
}

TEST(DuplicateShards, WorkersThatRepeatEachOtherButNotThemselves) {
  for (const bool each_other : {true, false}) {
    Script job(2);
    for (auto& rank : job.ranks) rank.begin_pass({.streams = 2});
    train(job, 24, [&](int rank, int step, trace::Samples& it) {
      const int round = (step - 1) / 2, worker = (step - 1) % 2;
      it.rows = rows_from(10000 * rank + 16 * (each_other ? round : round / 2) + (each_other ? 0 : 8 * worker));
    });
    EXPECT_EQ(summary(job), each_other ? kShards : "clean");
  }
}

/// Every batch is distinct, as under augmentation.
std::string with_datasets(trace::Pass pass, Rows first, Rows second, bool own_seeds = false) {
  Script job(2);
  pass.length = 64;
  pass.batch_size = 8;
  for (const int rank : {0, 1}) {
    pass.seed = own_seeds ? rank : 0;
    pass.shard = rank;
    job[rank].begin_pass(pass, pass.seed);
    job[rank].add(trace::Records{1, rank == 0 ? first : second});
  }
  train(job, 8, [](int rank, int step, trace::Samples& it) { it.rows = rows_from(16 * step + 8 * rank); });
  for (auto& rank : job.ranks) rank.exhaust();
  return summary(job);
}

TEST(DuplicateShards, FollowFromTheDatasetsAndTheSamplers) {
  const Rows records = rows_from(1, 64), reversed(records.rbegin(), records.rend()), others = rows_from(100, 64);
  const trace::Pass dealt{.shuffles = true, .shards = 2, .dealt = true}, whole{.shuffles = true};
  EXPECT_EQ(with_datasets(dealt, records, records), "clean");
  EXPECT_EQ(with_datasets(dealt, records, reversed), kShards);
  EXPECT_EQ(with_datasets(dealt, records, records, true), kShards);
  EXPECT_EQ(with_datasets(dealt, records, others, true), "clean");
  EXPECT_EQ(with_datasets(whole, records, records, true), kShards);
  EXPECT_EQ(with_datasets(whole, records, others, true), "clean");
  EXPECT_EQ(with_datasets(whole, records, records), "clean") << "the ranks may split each batch";

  Rows labels(64), other_labels(64);
  for (std::size_t i = 0; i < labels.size(); ++i) std::tie(labels[i], other_labels[i]) = std::pair(i % 5, i * 7 % 5);
  EXPECT_EQ(with_datasets(dealt, labels, other_labels), "clean");
}

struct Parameter {
  bool begins_equal, has_equal_gradients;
  std::uint32_t parts_at = 2;
};

std::string with_parameters(const char* inferred, const std::vector<Parameter>& parameters) {
  Script job(2);
  for (const std::uint64_t rank : {0, 1}) {
    trace::Model model{.id = 2, .peers = {0, 1}, .inferred = inferred};
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      model.parameters.push_back(std::to_string(i));
      model.sizes.push_back(4);
    }
    job.ranks[rank].add(model);
    for (std::uint32_t step = 1; step <= 12; ++step) {
      trace::Digest weights{2, step, step}, gradients{.model = 2, .backwards = step, .gradients = true};
      for (const Parameter& it : parameters) {
        weights.parameters.push_back(step + (it.begins_equal && step < it.parts_at ? 0 : 100 * rank));
        gradients.parameters.push_back(step + (it.has_equal_gradients ? 0 : 100 * rank));
      }
      job.ranks[rank].add(weights);
      job.ranks[rank].add(gradients);
    }
  }
  job.train(12);
  job.end();
  return summary(job);
}

TEST(ReplicaDivergence, InfersWhatShouldBeEqual) {
  const char *by_start = trace::Model::kByStart, *by_training = trace::Model::kByTraining;
  const Parameter unreduced{true, false}, own{false, false};
  EXPECT_EQ(with_parameters(by_start, {unreduced}), kReplicas);
  EXPECT_EQ(with_parameters(by_training, {unreduced}), "clean") << "an expert";
  EXPECT_EQ(with_parameters(by_start, {unreduced, own}), "clean") << "the norm of a rank's own head";
  EXPECT_EQ(with_parameters(by_training, {{false, true}, own}), kReplicas) << "built from different seeds";
  EXPECT_EQ(with_parameters(by_training, {{true, false, 8}, own}), kReplicas) << "under a sharded optimizer";
}

TEST(Coverage, AJobThatTrainedUncheckedIsInconclusive) {
  const auto verdict = [](bool samples, bool digests) {
    Script job(2);
    train(job, 4, [&](int rank, int step, trace::Samples& it) {
      if (samples) it.rows = rows_from(16 * step + 8 * rank);
      if (digests) job[rank].digest(step, {1, 2});
    });
    for (auto& rank : job.ranks) rank.finish();
    job.end();
    return job.result();
  };
  EXPECT_EQ(verdict(true, true).verdict, Verdict::kClean);
  EXPECT_EQ(verdict(true, false).verdict, Verdict::kInconclusive);
  EXPECT_THAT(verdict(false, true).gaps, testing::ElementsAre(HasSubstr("duplicate-shards could not be checked")));
}

TEST(RepeatedEpochOrder, MayBeginLateButOneReplayIsNone) {
  for (const int repeats : {2, 3}) {
    Script job(2);
    for (int epoch = 0; epoch < 5 + repeats; ++epoch) {
      for (auto& rank : job.ranks) rank.begin_pass({.shuffles = true}, std::min(epoch, 5));
      job.train(4);
    }
    job.end();
    EXPECT_EQ(summary(job), repeats == 2 ? "clean" : "repeated-epoch-order of no rank");
  }
}

}  // namespace
}  // namespace ranksan::checks::test
