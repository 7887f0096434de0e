#include <functional>
#include <random>

#include "harness/checks/tests/script.hpp"

namespace ranksan::checks::test {
namespace {

using trace::ActivityType;
using trace::Nanos;
using trace::SpanKind;

struct Work {
  double loading = 2, compute = 100, host = 1;  ///< In milliseconds.
  double starved = 0;
  double transfer = 0;
  std::uint64_t elements = 64;
};

/// Data-parallel steps whose backward reduces several buckets, with exact times.
void train(Script& job, std::uint32_t steps, const std::function<Work(int rank, std::uint32_t step)>& work_of) {
  constexpr std::uint64_t kBuckets = 8;
  const auto in_nanos = [](double milliseconds) { return static_cast<Nanos>(milliseconds * kMillisecond); };
  std::vector<std::uint64_t> ids(job.ranks.size(), 100), starved(job.ranks.size());
  for (std::uint32_t step = 1; step <= steps; ++step) {
    std::vector<std::uint64_t> backwards;
    const Nanos start = job.job->time;
    for (std::size_t rank = 0; rank < ids.size(); ++rank) {
      trace::Process& process = job.job->processes[rank];
      const Work work = work_of(static_cast<int>(rank), step);
      Nanos time = start + in_nanos(work.host);
      const auto begin = [&](SpanKind kind, int line, std::uint32_t done, std::uint64_t amount) {
        process.add({.time = time,
                     .type = ActivityType::kSpanBegan,
                     .span = kind,
                     .id = ++ids[rank],
                     .site = job.line(line),
                     .history = amount,
                     .progress = {step, done}});
      };
      const auto pass = [&](SpanKind kind, int line, double milliseconds) {
        begin(kind, line, step - 1, work.elements);
        process.add({.time = time += in_nanos(milliseconds), .type = ActivityType::kSpanEnded, .id = ids[rank]});
      };
      pass(SpanKind::kFetch, Script::kLoopLine, work.loading);
      pass(SpanKind::kForward, Script::kForwardLine, work.compute / 2 + work.starved);
      begin(SpanKind::kBackward, Script::kBackwardLine, step, starved[rank] += in_nanos(work.starved));
      backwards.push_back(ids[rank]);
      for (std::uint64_t bucket = 0; bucket < kBuckets; ++bucket) {
        process.add({.time = time += in_nanos(work.compute / 2 / kBuckets),
                     .flags = trace::kInBackward,
                     .group = Script::kDefaultGroup,
                     .id = ++ids[rank],
                     .site = Script::kBackwardLine,
                     .sequence = 1 + (step - 1) * kBuckets + bucket,
                     .progress = {step, step},
                     .signature = all_reduce(161)});
      }
      job.job->time = std::max(job.job->time, time);
    }
    job.job->time += in_nanos(work_of(0, step).transfer);
    const Nanos end = job.tick();
    for (std::size_t rank = 0; rank < ids.size(); ++rank) {
      for (std::uint64_t id = backwards[rank]; id <= ids[rank]; ++id)
        job.job->processes[rank].add(
            {.time = end,
             .type = id == backwards[rank] ? ActivityType::kSpanEnded : ActivityType::kCompleted,
             .id = id});
    }
  }
}

std::string summary_of(int ranks, const std::function<Work(int, std::uint32_t)>& work_of) {
  Script job(ranks);
  train(job, 60, work_of);
  const auto findings = job.findings();
  return summary(job) + (findings.empty() ? "" : " in " + std::get<std::string>(findings.front().keys.at("phase")));
}

TEST(Straggler, ARankThatIsAFifthSlowerCostsASixthOfTheRun) {
  Script job(4);
  train(job, 30, [](int rank, std::uint32_t) { return Work{.compute = rank == 2 ? 120.0 : 100.0}; });
  ASSERT_EQ(summary(job), "straggler of rank 2");
  EXPECT_NEAR(std::get<double>(job.findings().front().keys.at("share")), 20.0 / 124, 1e-3);
}

TEST(Straggler, NamesThePhase) {
  EXPECT_EQ(summary_of(2, [](int rank, std::uint32_t) { return Work{.loading = 30.0 * rank}; }),
            "straggler of rank 1 in loading");
  EXPECT_EQ(summary_of(2, [](int rank, std::uint32_t) { return Work{.host = 30.0 * (1 - rank)}; }),
            "straggler of rank 0 in host");
}

TEST(Straggler, OneDelayCountsOnceThoughEveryBucketShowsIt) {
  EXPECT_EQ(summary_of(2, [](int rank, std::uint32_t) { return Work{.loading = 5.0 * rank}; }), "clean");
}

TEST(Straggler, WarmUpAndCheckpointsAreNone) {
  EXPECT_EQ(summary_of(2,
                       [](int rank, std::uint32_t step) {
                         return Work{.host = rank == 0 && (step < 8 || step % 20 == 0) ? 900.0 : 1.0};
                       }),
            "clean");
}

TEST(Straggler, TimeWithoutACoreIsExcusedAndNoMore) {
  EXPECT_EQ(summary_of(2, [](int rank, std::uint32_t) { return Work{.starved = 60.0 * rank}; }), "clean");
  EXPECT_EQ(summary_of(2, [](int rank, std::uint32_t) { return Work{.compute = 100 + 40.0 * rank, .starved = 30}; }),
            "straggler of rank 1 in compute");
}

TEST(Straggler, ABusyMachineExplainsSlowComputeUnlessTheBatchesAreLarger) {
  const auto with_more = [](std::uint64_t elements) {
    return summary_of(2, [=](int rank, std::uint32_t) {
      return Work{.compute = 100 + 50.0 * rank, .starved = 100, .elements = 64 + rank * elements};
    });
  };
  EXPECT_EQ(with_more(0), "clean");
  EXPECT_EQ(with_more(32), "straggler of rank 1 in compute");
}

TEST(Straggler, ASlowNetworkHidesItOnlyOnceLittleIsLost) {
  const auto with_transfer = [](double time) {
    return summary_of(2, [=](int rank, std::uint32_t) { return Work{.compute = 100 + 20.0 * rank, .transfer = time}; });
  };
  EXPECT_EQ(with_transfer(150), "straggler of rank 1 in compute");
  EXPECT_EQ(with_transfer(400), "clean");
}

TEST(Straggler, AMedianThatChanceMayHaveLiftedIsNone) {
  const auto late_in = [](std::uint32_t steps_of_20) {
    return summary_of(2, [=](int rank, std::uint32_t step) {
      return Work{.compute = 100.0 + rank * (step % 20 < steps_of_20 ? 20 : 1)};
    });
  };
  EXPECT_EQ(late_in(11), "clean");
  EXPECT_EQ(late_in(16), "straggler of rank 1 in compute");
}

TEST(Straggler, LessThanATimeSliceIsNoneHoweverShortTheSteps) {
  const auto late_by = [](double milliseconds) {
    Script job(2);
    train(job, 500,
          [=](int rank, std::uint32_t) { return Work{.loading = 0, .compute = 0.2 + rank * milliseconds, .host = 0}; });
    return summary(job);
  };
  EXPECT_EQ(late_by(0.7), "clean");
  EXPECT_EQ(late_by(0.8), "straggler of rank 1");
}

TEST(Straggler, RanksThatAreSlowByTurnsAreNone) {
  std::mt19937 random(1);
  for (int run = 0; run < 50; ++run)
    EXPECT_EQ(
        summary_of(2 + run % 3,
                   [&](int, std::uint32_t) { return Work{.compute = 20.0 + static_cast<double>(random() % 200)}; }),
        "clean");
}

}  // namespace
}  // namespace ranksan::checks::test
