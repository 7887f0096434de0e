#include "harness/checks/hangs/causes.hpp"

#include <fmt/format.h>

#include "harness/checks/hangs/nodes.hpp"
#include "harness/checks/hangs/rendezvous.hpp"
#include "harness/model/nodes.hpp"
#include "harness/model/recovery.hpp"
#include "harness/trace/read/earlier.hpp"

namespace ranksan::checks {
namespace {

// Each look stops a rank for a moment, and a finding has room for no more.
constexpr std::size_t kMostRanksInspected = Finding::kMostSides;

Finding explain_stall(const World& world, const Stall& stall) {
  const auto explain = stall.stalled.empty() ? explain_stalled_collective : explain_stalled_ranks;
  return trace_to_rendezvous(world, stall, explain(world, stall));
}

Waiting describe_waiting(const World& world, const Stall& stall, const Finding& finding) {
  Waiting waiting{stall.duration, trace_to_node(world, finding)};
  std::vector<int> suspects = stall.stalled;
  for (const auto& [rank, wait] : stall.waits) {
    if (stall.stalled.empty()) suspects.push_back(rank);
  }
  for (const int rank : suspects) {
    if (world.has(rank) && waiting.suspects.size() < kMostRanksInspected) waiting.suspects.push_back(&world[rank]);
  }
  const Nanos timeout = world.job().launch.stall_timeout;
  waiting.overdue = timeout > 0 && stall.duration >= timeout;
  return waiting;
}

std::optional<Finding> find_wait_fault(const World& world, std::optional<Waiting>& waiting) {
  const trace::Job& job = world.job();
  if (!world.complete() || (job.end && job.end->how == trace::End::kExited) || job.has_succeeded() ||
      std::ranges::none_of(world.ranks(), [&](int rank) { return has_settled(world, rank); })) {
    return std::nullopt;
  }
  Waits waits = find_waits(world);
  std::erase_if(waits, [&](const auto& it) { return has_vanished(world, it.first); });
  auto finding = find_wait_cycle(world, waits);
  const auto stall = finding && !finding->unproved ? std::nullopt : find_stall(world, waits);
  if (!stall) return finding;

  Finding stalled = explain_stall(world, *stall);
  waiting = describe_waiting(world, *stall, stalled);
  if (!waiting->overdue) return finding;
  if (!finding) finding = std::move(stalled);
  finding->unproved = job.launch.leaves_stalls && !job.end;
  finding->hangs = !finding->unproved;
  return finding;
}

/// The cycle that a collective was part of until it timed out.
std::optional<Finding> cycle_before(const World& world, const Death& death) {
  const Nanos timed_out = death.timed_out->failed ? death.timed_out->ended : death.time;
  // The other ranks see it at once, by a clock that may be behind.
  const auto past = trace::as_it_was(world.job(), world.table(), timed_out - kSettleTime / 4);
  const auto worlds = past ? past->worlds() : std::vector<trace::RankTable>();
  if (worlds.empty()) return std::nullopt;
  const World then(*past, worlds.front());
  return find_wait_cycle(then, find_waits(then), /*hindsight=*/true);
}

/// Whether the traces stop at an interruption that may have come before `time`. Ctrl-C reaches the ranks as soon as it
/// reaches the supervisor.
bool ends_at_interruption(const trace::Job& job, Nanos time) {
  return job.end && job.end->how == trace::End::kInterrupted && time > job.end->time - kSettleTime &&
         std::ranges::all_of(job.nodes, [](const trace::Node& it) { return it.interruptions.empty(); });
}

std::optional<Finding> blame_death(const World& world, const Death& death, const Disagreement* disagreement) {
  if (world.job().unsupported || ends_at_interruption(world.job(), death.time)) return std::nullopt;
  if (death.timed_out == nullptr || !world.complete()) return explain_death(world, death, disagreement);
  auto cycle = cycle_before(world, death);
  Finding finding = cycle ? std::move(*cycle) : explain_stall(world, stall_before(world, death));
  finding.notes.push_back(death.exit != nullptr
                              ? fmt::format("rank {} gave up waiting: {}", death.rank, death.exit->text)
                              : fmt::format("rank {} was killed while it waited", death.rank));
  finding.hangs = is_stuck(world, world.ranks());
  return finding;
}

Finding blame_disagreement(const World& world, const Disagreement& disagreement) {
  if (auto finding = find_uneven_batches(world, disagreement)) return *finding;
  if (auto finding = find_early_leaver(world, disagreement)) return *finding;
  return explain_mismatch(world, disagreement);
}

bool may_follow_from_lost_node(const World& world, const std::optional<Death>& death,
                               const Disagreement* disagreement) {
  if (death) return death->victim || (death->exit == nullptr && has_vanished_node(world.job()));
  return disagreement == nullptr || std::ranges::any_of(disagreement->left, [&](const auto& it) {
           return has_vanished(world, it.first) ||
                  std::ranges::any_of(world[it.first].collectives, &Collective::failed);
         });
}

bool has_pending_conflict(const World& world) {
  Conflicts conflicts(world);
  return std::ranges::any_of(find_waits(world), [&](const auto& it) {
    return has_settled(world, it.first) && conflicts.doom(it.first, *it.second.collective);
  });
}

/// As the traces stand now. Sets `died` if the cause is a death.
Causes present_causes(const World& world, bool& died) {
  Causes causes{find_duplicate_device(world)};
  if (causes.first) return causes;
  const auto [first, survived] = find_disagreements(world);
  const Disagreement* disagreement = first ? &*first : nullptr;
  const auto death = first_death(world, disagreement);
  died = death.has_value();
  auto& finding = causes.first = death                     ? blame_death(world, *death, disagreement)
                                 : disagreement != nullptr ? blame_disagreement(world, *disagreement)
                                                           : find_wait_fault(world, causes.waiting);
  if (finding && may_follow_from_lost_node(world, death, disagreement))
    finding = trace_to_node(world, std::move(*finding));
  if (survived) causes.survived = blame_disagreement(world, *survived);

  causes.disagrees = first && finding && finding->kind == &kCollectiveMismatch;
  causes.silent = causes.disagrees && !first->issued.empty() &&
                  std::ranges::all_of(first->issued, [](const auto& it) { return it.second->completed(); });
  // A mismatch that completed lets the job go on, and it may yet hang for another reason.
  if (causes.silent) {
    const auto wait = find_wait_fault(world, causes.waiting);
    finding->hangs = (wait && wait->hangs) || has_pending_conflict(world);
  }
  const auto& end = world.job().end;
  if (finding && death && went_on(world, death->time) &&
      (end ? world.job().has_succeeded() : trained_since(world, death->time))) {
    causes.survived = std::move(finding);
    finding = find_wait_fault(world, causes.waiting);
  }
  return causes;
}

/// What the ranks do once their collectives time out follows from the hang, so it is judged as it was before that.
Causes causes_before(const World& world, const trace::Expiry& expiry) {
  // Nothing had happened for longer than this, which is more than the nodes' clocks differ by.
  auto past = trace::as_it_was(world.job(), world.table(), expiry.time - kSettleTime / 2);
  Causes causes;
  if (past) {
    past->time = expiry.time;
    bool died = false;
    for (Process& process : past->processes) process.threads = 0;
    for (const trace::RankTable& table : past->worlds()) causes = present_causes(World(*past, table), died);
  }
  if (!causes.first) {
    const auto kind = std::ranges::find(all_kinds(), expiry.kind, &Kind::name);
    causes.first = Finding{kind != all_kinds().end() ? *kind : &kCollectiveMismatch, expiry.message};
    causes.first->help = "the lines of this hang are older than what the trace keeps: see what was printed then";
    causes.first->faded = true;
  }
  causes.first->hangs = true;
  causes.first->unproved = false;
  causes.waiting.reset();
  return causes;
}

/// The first of each time that the world's timeouts were brought forward, in order.
std::map<int, const trace::Expiry*> rounds_of(const World& world) {
  std::map<int, const trace::Expiry*> rounds;
  for (const int rank : world.ranks()) {
    for (const trace::Expiry& expiry : world[rank].expiries) {
      const trace::Expiry*& first = rounds[expiry.round];
      if (first == nullptr || expiry.time < first->time) first = &expiry;
    }
  }
  return rounds;
}

Causes causes_since_start(const World& world) {
  const trace::Expiry* survived = nullptr;
  for (const auto& [round, expiry] : rounds_of(world)) {
    if (!went_on(world, expiry->time)) return causes_before(world, *expiry);
    survived = expiry;
  }
  bool died = false;
  Causes causes = present_causes(world, died);
  if (survived != nullptr) {
    Causes earlier = causes_before(world, *survived);
    // Those collectives were its error path's.
    const bool failed = (died && causes.first) || (world.job().end && world.job().end->status != 0);
    if (failed && !trained_since(world, survived->time)) return earlier;
    causes.survived = std::move(earlier.first);
  }
  return causes;
}

}  // namespace

Causes find_causes(const World& world) {
  const auto interruption = ending_interruption(world);
  if (!interruption) return causes_since_start(world);
  // Ranks that are asked to stop leave in any order, and that is no fault of the job's.
  auto past = trace::as_it_was(world.job(), world.table(), *interruption - 1);
  Causes causes;
  if (!past) return causes;
  past->end = trace::End{trace::End::kInterrupted, *interruption};
  for (trace::Node& node : past->nodes) node.interruptions.clear();
  for (const trace::RankTable& table : past->worlds()) causes = causes_since_start(World(*past, table));
  causes.waiting.reset();
  return causes;
}

std::optional<Finding> cause_outside_ranks(const trace::Job& job, const std::vector<trace::RankTable>& worlds) {
  if (auto finding = find_node_fault(job, worlds)) return finding;
  if (!job.end || job.end->how != trace::End::kExited || job.end->status == 0) return std::nullopt;
  return explain_exit_status(job, !worlds.empty());
}

std::vector<Finding> CauseCheck::findings(const Evidence& evidence) const {
  std::vector<Finding> found;
  for (const auto* cause : {&evidence.causes.first, &evidence.causes.survived}) {
    if (*cause && (*cause)->kind == kind_) found.push_back(**cause);
  }
  return found;
}

Coverage CauseCheck::coverage(const World& world, Measures& measures) const {
  count_collectives(world, measures);
  return checked_by(measures, "collectives", "collectives over all ranks", not_applicable("no process group was seen"));
}

std::int64_t count_collectives(const World& world, Measures& measures) {
  if (world.size() == 0) return 0;
  const auto [entry, is_new] = measures.try_emplace("collectives");
  std::int64_t& total = entry->second;
  if (!is_new) return total;
  for (const SharedGroup& group : world.groups()) {
    for (const auto& [rank, queue] : group.queues) total += static_cast<std::int64_t>(queue.end());
    for (const auto& [ends, channel] : group.channels)
      total += static_cast<std::int64_t>(channel.sends.end() + channel.receives.end());
  }
  return total;
}

}  // namespace ranksan::checks
