#include "harness/checks/unwatched.hpp"

#include <fmt/format.h>

#include "harness/checks/measures.hpp"
#include "harness/checks/sites.hpp"

namespace ranksan::checks {
namespace {

Coverage coverage_of_dumps(Kind kind, bool compared) {
  const auto between_ranks = [&](const char* detail) {
    return Coverage{kind, compared, compared ? detail : "it takes the collectives of two ranks"};
  };
  switch (kind) {
    case Kind::kCollectiveMismatch:
      return between_ranks(
          "order, type, shape and dtype of what the dumps hold; they keep no root, reduction or splits");
    case Kind::kCollectiveStalled:
    case Kind::kRankStalled:
      return between_ranks("the collectives that were incomplete when the dumps were taken");
    case Kind::kUnevenBatches:
      return {kind, false, "dumps keep no steps: this would show as a mismatch or a stalled rank"};
    case Kind::kRankDied:
    case Kind::kJobFailed:
      return {kind, false, "dumps do not show how a rank ended"};
    default:
      return {kind, false, "dumps keep only collectives"};
  }
}

Coverage coverage_of_stacks(Kind kind, bool compared) {
  const bool visible = kind >= Kind::kCollectiveMismatch && kind <= Kind::kRankDied;
  return {kind, visible && compared,
          !visible   ? "stacks do not show it"
          : compared ? "where each rank stands; stacks show no arguments and no earlier collectives"
                     : "it takes the stacks of two ranks"};
}

/// The latest with a line of the user's, since autograd's threads have none. Null if the rank has no collective.
const Collective* last_with_line(const Scene& scene, int rank) {
  const auto& all = scene[rank].collectives;
  const auto found = std::find_if(all.rbegin(), all.rend(),
                                  [&](const Collective& it) { return !user_line(scene.job().stack(it.site)).empty(); });
  return found != all.rend() ? &*found : all.empty() ? nullptr : &all.back();
}

void add_missing_dumps(const Scene& scene, std::vector<std::string>& gaps) {
  std::vector<int> missing;
  for (int rank = 0; rank < scene.size(); ++rank) {
    if (!scene.has(rank)) missing.push_back(rank);
  }
  if (missing.empty()) return;
  std::string gap = fmt::format("{} of {} left no dump", describe_ranks(missing), scene.size());
  if (const auto& own = scene[scene.ranks().front()].collectives; !own.empty()) {
    const std::string line = user_line(scene.job().stack(own.back().site));
    gap += fmt::format("; rank {} last issued {}{}", scene.ranks().front(), describe(own.back()),
                       line.empty() ? "" : " at " + line);
  }
  gaps.push_back(std::move(gap));
}

}  // namespace

void weigh_unwatched(const trace::Job& job, RunResult& result) {
  const bool from_dumps = job.origin == trace::Job::Origin::kDumps;
  result.gaps = job.gaps;
  result.hardware = {Hardware::Gpus::kUnknown};
  bool compared = job.processes.size() > 1;
  for (const trace::World& world : from_dumps ? job.worlds() : std::vector<trace::World>()) {
    const Scene scene(job, world);
    add_missing_dumps(scene, result.gaps);
    result.measures["collectives"] = measure(scene)["collectives"];
    compared = compared && result.measures["collectives"] > 0;
    if (scene.size() == 1) result.gaps.emplace_back("one rank's dump has nothing to be compared with");
  }
  if (!result.suppressed.empty()) result.gaps.emplace_back("the job has a fault that is suppressed");
  for (const KindInfo& kind : all_kinds()) {
    result.coverage.push_back((from_dumps ? coverage_of_dumps : coverage_of_stacks)(kind.kind, compared));
  }
}

void reword_for_dumps(Finding& finding, const Scene& scene, const Stall& stall) {
  // Others may be queued behind the wait that matters: that for a stalled rank, or that which has all its ranks.
  const auto matters = [&](const Wait& wait) {
    return stall.stalled.empty() ? wait.awaited.empty() : std::ranges::count(wait.awaited, stall.stalled.front()) > 0;
  };
  std::vector<int> waiters;
  for (const auto& [rank, wait] : stall.waits) {
    if (matters(wait)) waiters.push_back(rank);
  }
  if (waiters.empty()) {
    finding.message = "the ranks wait for each other";
    return;
  }
  const Collective& collective = *stall.waits.at(waiters.front()).collective;
  const std::string what = trace::describe(collective.signature);
  if (stall.stalled.empty()) {
    finding.message = fmt::format("every rank issued {}, and it had not completed when the dumps were taken", what);
    finding.help = "the dumps agree, but keep no root or reduction: check those, then suspect the network or a GPU";
    return;
  }

  std::vector<int> absent, silent;
  for (const int rank : stall.stalled) (scene.has(rank) ? absent : silent).push_back(rank);
  finding.message =
      fmt::format("{} {} in {}, ", describe_ranks(waiters), waiters.size() == 1 ? "waits" : "wait", what) +
      (silent.empty() ? fmt::format("which {} never {}", describe_ranks(absent),
                                    trace::is_point_to_point(collective.signature.op) ? "answered" : "issued")
                      : fmt::format("and {} left no dump", describe_ranks(silent)));
  if (!silent.empty() && !absent.empty()) {
    finding.notes.push_back(fmt::format("{} kept others waiting too", describe_ranks(absent)));
  }
  finding.help = silent.empty()
                     ? "see where the rank went after its last collective: it may have stalled, left its "
                       "loop early, or skipped this call"
                     : "a rank that died or froze writes no dump: read its output, and its host's kernel log";
  for (const int rank : stall.stalled) {
    std::get<WaitGraph>(finding.picture).states[rank] = scene.has(rank) ? "in no collective" : "left no dump";
    const Collective* last = scene.has(rank) ? last_with_line(scene, rank) : nullptr;
    if (last == nullptr) continue;
    locate(finding, scene, rank, last->site,
           (last == &scene[rank].collectives.back() ? "last issued " : "earlier issued ") + describe(*last));
  }
}

}  // namespace ranksan::checks
