#include <fmt/format.h>

#include "harness/checks/hangs/causes.hpp"
#include "harness/checks/hangs/sides.hpp"

namespace ranksan::checks {
namespace {

using trace::Exit;

// A launcher gets this long to notice a death, since it may restart the job. torchrun looks ten times a second.
constexpr Nanos kLauncherGrace = 3 * trace::kSecond / 2;
// A rank that has raised gets as long to go as any wait that is told to nobody.
constexpr Nanos kExitGrace = kLongWait;

void locate_last_activity(Finding& finding, const World& world, int rank) {
  const Process& process = world[rank];
  const trace::Span* span = process.spans.empty() ? nullptr : &process.spans.back();
  const Collective* collective = process.collectives.empty() ? nullptr : &process.collectives.back();
  if (collective != nullptr && (span == nullptr || collective->id > span->id)) {
    locate(finding, world, rank, collective->site, {"last issued {operation}", call_of(*collective)});
  } else if (span != nullptr) {
    locate(finding, world, rank, span->site, {"was last seen in {operation}", span->kind});
  }
}

void show_survivors(Finding& finding, const World& world, const Disagreement* disagreement,
                    const trace::RankList& dead) {
  Waits waits = find_waits(world);
  if (disagreement != nullptr) {
    for (const auto& [rank, collective] : disagreement->issued) {
      const bool is_dead = std::ranges::binary_search(dead, rank);
      const std::string_view role = is_dead ? "then entered {operation}" : collective->failed ? kFailed : kWaits;
      locate(finding, world, rank, collective->site, {role, call_of(*collective)});
      if (!is_dead) waits[rank] = {collective, dead};
    }
  }
  for (const int rank : dead) waits.erase(rank);
  if (disagreement == nullptr) locate_waiters(finding, world, waits);
  if (waits.empty()) return;
  WaitGraph graph = draw(waits);
  for (const int rank : dead) graph.states[rank] = "died";
  finding.picture = std::move(graph);
}

bool hangs_after(const World& world, const Death& dead) {
  const int rank = dead.rank;
  const bool blocked_in_cleanup = is_stuck(world, {rank}) && world[rank].collectives.back().issued > dead.time;
  const trace::Gone* gone = world.gone(rank);
  const bool had_grace = gone != nullptr ? world.job().elapsed(gone->time) >= kLauncherGrace
                                         : blocked_in_cleanup || world.job().elapsed(dead.time) >= kExitGrace;
  return had_grace && std::ranges::any_of(world.ranks(), [&](int other) { return is_stuck(world, {other}); });
}

}  // namespace

Finding explain_death(const World& world, const Death& death, const Disagreement* disagreement) {
  const trace::SiteId site = death.exit != nullptr ? death.exit->site : 0;
  const std::vector<int> dead = died_alike(world, death, disagreement);
  const bool everyone = std::ssize(dead) == world.size();
  Finding finding{everyone ? &kJobFailed : &kRankDied};
  const std::string how = describe_death(world, death, !everyone && dead.size() > 1);
  finding.message = fmt::format("{} {}", everyone && dead.size() > 1 ? "every rank" : describe_ranks(dead), how);
  finding.help = death.exit != nullptr
                     ? "mend this first: any errors on other ranks follow from it"
                     : "the rank left no word: look in its output, and in the kernel log for the out-of-memory killer";
  if (everyone && death.exit != nullptr) finding.help = "mend this error, which every rank has alike";
  if (!everyone) finding.ranks = dead;

  const bool has_line = !user_line(world.job().stack(site)).empty();
  const char* role = !has_line                          ? ""
                     : death.exit->how == Exit::kSignal ? "crashed here"
                     : death.exit->how == Exit::kCall   ? "exited here"
                                                        : "raised here";
  for (const int rank : dead) {
    if (has_line) {
      locate(finding, world, rank, site, {role});
      locate_caller(finding, world, rank, site);
    } else {
      locate_last_activity(finding, world, rank);
    }
  }
  show_survivors(finding, world, disagreement, dead);
  if (disagreement != nullptr && disagreement->issued.contains(death.rank)) {
    finding.notes.emplace_back("its cleanup code then blocked in a collective, which can hide the traceback");
  }
  finding.hangs = hangs_after(world, death);
  return finding;
}

std::optional<Finding> find_early_leaver(const World& world, const Disagreement& disagreement) {
  if (disagreement.left.empty() || disagreement.sides().size() != 2) return std::nullopt;
  std::vector<int> leavers;
  for (const auto& [rank, departure] : disagreement.left) leavers.push_back(rank);
  // After an orderly end, or under a condition, it is the collective that is one too many.
  const auto& [waiter, collective] = *disagreement.issued.begin();
  if (disagreement.left.begin()->second.destroyed || leavers.size() > disagreement.issued.size() ||
      is_conditional(world.job().stack(collective->site))) {
    return std::nullopt;
  }
  Finding finding{&kRankDied};
  finding.message = fmt::format("{} ended without an error, while rank {} still needed it for {}",
                                describe_ranks(leavers), waiter, trace::describe(collective->signature));
  finding.help = "let every rank leave together, or take this one out of the group";
  finding.ranks = leavers;
  for (const int rank : leavers) locate_last_activity(finding, world, rank);
  show_survivors(finding, world, &disagreement, leavers);
  finding.hangs = is_stuck(world, {waiter});
  return finding;
}

const Kind kRankDied{
    .name = "rank-died",
    .severity = Severity::kError,
    .meaning = "A rank raised, crashed or left while others needed it.",
    .explanation = "The other ranks' errors, such as a closed connection, follow from this one and are not reported.",
    .help =
        "Mend the first cause. Keep collectives out of finally blocks and exception handlers: a rank that fails\n"
        "alone blocks there, before its traceback is printed.",
    .stops_job = true};

std::unique_ptr<Check> make_rank_died_check() { return std::make_unique<CauseCheck>(&kRankDied); }

}  // namespace ranksan::checks
