// Runs the checks over a job's traces. The same code serves a live job and a saved one.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/hangs/causes.hpp"
#include "harness/checks/hangs/stuck_world.hpp"
#include "harness/checks/registry.hpp"
#include "harness/findings/verdict.hpp"

namespace ranksan::checks {

/// A world that is stuck for good, and why.
struct Hang {
  StuckWorld world;
  Finding cause;
};

struct Judgement {
  std::vector<Finding> findings;  ///< Root cause first.
  std::optional<Waiting> waiting;
  std::optional<Hang> hang;
  bool overdue = false;  ///< The job has stood still for the stall timeout, or lacks a node that it needs.
};

/// The result for a job that RankSan failed to judge.
RunResult unjudged(std::shared_ptr<const trace::Job> job, const std::string& why);

class Judge {
 public:
  /// Subscribes to the job's facts. Each is given once, so a job has one judge.
  explicit Judge(std::shared_ptr<trace::Job> job, std::span<const Registration> checks = registry());
  Judge(const Judge&) = delete;
  Judge& operator=(const Judge&) = delete;
  ~Judge();

  /// As the traces stand now.
  Judgement judge();
  /// Weighs findings against what the traces can show.
  RunResult conclude(std::vector<Finding> findings, const Policy& policy);
  /// Why checks threw. Each is a gap too.
  std::vector<std::string> failures() const;

 private:
  struct Entry {
    const Kind* kind = nullptr;
    std::unique_ptr<Check> check;
    std::string failure;  ///< Its state is then in doubt, so it is not used again.
  };

  std::vector<Finding> judge_world(const World& world, bool replaced, Judgement& judgement);
  /// A process that makes no group can still have the faults that need no peers.
  void judge_loners(std::vector<Finding>& findings);
  void cover(const World& world, int ranks, RunResult& result);

  std::shared_ptr<trace::Job> job_;
  std::vector<Entry> entries_;
};

}  // namespace ranksan::checks
