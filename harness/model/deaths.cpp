#include "harness/model/deaths.hpp"

#include <fmt/format.h>
#include <sys/wait.h>
#include <csignal>
#include <cstring>

#include "harness/model/sites.hpp"
#include "harness/model/waits.hpp"

namespace ranksan::model {
namespace {

using trace::Exit;

// A rank that is killed after so long in a collective that all had issued did not cause the stall. No healthy
// collective takes as long, and it is less than the minute after which torchrun gives up on its store.
constexpr Nanos kLauncherPatience = 30 * trace::kSecond;

int wait_status(const World& world, int rank) {
  return world.gone(rank) != nullptr ? world.gone(rank)->wait_status : -1;
}

bool was_dismissed(const World& world, int rank) { return world.gone(rank) != nullptr && world.gone(rank)->dismissed; }

bool failed_status(const World& world, int rank) {
  return wait_status(world, rank) > 0 || (world[rank].finish && world[rank].finish->status != 0);
}

// `sys.exit(main())` is just the end of the program.
bool is_plain_ending(const trace::Stack& stack) {
  const auto users = std::ranges::count_if(stack, &trace::Frame::user);
  return users == 0 ||
         (users == 1 && !is_conditional(stack) &&
          std::ranges::none_of(std::ranges::find_if(stack, &trace::Frame::user)->blocks, &trace::Block::loop));
}

const Collective* last_incomplete(const Process& process, Nanos before) {
  const Collective* found = nullptr;
  for (const Collective& collective : process.collectives) {
    if (collective.issued > before) break;
    if (collective.completed()) {
      if (found != nullptr && found->failed) found = nullptr;
    } else if (found == nullptr && !(collective.pending() && trace::is_point_to_point(collective.signature.op))) {
      found = &collective;
    }
  }
  return found;
}

std::vector<int> stranded_ranks(const World& world) {
  std::vector<int> ranks;
  std::ranges::copy_if(world.ranks(), std::back_inserter(ranks),
                       [&](int rank) { return last_incomplete(world[rank], INT64_MAX) != nullptr; });
  return ranks;
}

std::optional<Death> candidate(const World& world, int rank, const Disagreement* disagreement,
                               const std::vector<int>& stranded) {
  const Process& process = world[rank];
  const trace::Gone* gone = world.gone(rank);
  const bool missed = disagreement != nullptr && disagreement->left.contains(rank);
  const Exit* exit = final_exit(world, rank);
  if (exit != nullptr && exit->how != Exit::kUncaught && exit->how != Exit::kSignal) {
    const Collective* stray = disagreement != nullptr ? disagreement->collective_of(rank) : nullptr;
    const bool in_cleanup = stray != nullptr && stray->issued > exit->time;
    const bool plain = exit->how == Exit::kCall && is_plain_ending(world.job().stack(exit->site));
    const bool followed_by_worse =
        std::ranges::any_of(process.exits, [](const Exit& it) { return it.how == Exit::kUncaught; });
    if (!failed_status(world, rank) && !followed_by_worse && (plain || !(missed || in_cleanup))) exit = nullptr;
  }
  if (exit != nullptr && exit->how == Exit::kSignal && gone == nullptr && !world.over()) return std::nullopt;
  // Its parent may have taken the status first, and it may have gone in the middle of a collective that all had issued.
  const bool strands_another = std::ranges::any_of(stranded, [&](int other) { return other != rank; });
  const bool vanished = gone != nullptr && !process.finish && world.complete() &&
                        (missed || gone->wait_status > 0 || (gone->wait_status < 0 && strands_another));
  if (exit == nullptr && !vanished && !failed_status(world, rank)) return std::nullopt;

  Death result{rank, exit};
  result.time = exit != nullptr ? exit->time : gone != nullptr ? gone->time : process.finish->time;
  if (const Collective* last = last_incomplete(process, result.time)) {
    // NCCL's watchdog aborts from a thread of its own, with the collective still pending.
    const bool aborted = exit != nullptr && last->signature.nccl && user_line(world.job().stack(exit->site)).empty();
    result.victim = last->failed || aborted;
    const Nanos waited = (last->failed ? last->ended : result.time) - last->issued;
    const bool timed_out =
        exit != nullptr && waited >= kSettleTime &&
        (aborted || last->signature.op != trace::Op::kCreateGroup || !awaited_by(world, rank, *last).empty());
    if (result.victim && timed_out) result.timed_out = last;
    // A launcher that loses its network ends its ranks, long after their collective stalled.
    if (exit == nullptr && last->pending() && waited >= kLauncherPatience && awaited_by(world, rank, *last).empty())
      result = {rank, nullptr, last, true, result.time};
  }
  return result;
}

Nanos first_to_go(const World& world, const std::vector<Death>& candidates) {
  Nanos first = INT64_MAX;
  for (const Death& it : candidates) {
    if (const trace::Gone* gone = world.gone(it.rank)) first = std::min(first, gone->time);
  }
  return first;
}

void drop_killed_by_launcher(const World& world, std::vector<Death>& candidates) {
  const auto dismissed = [&](const Death& it) { return it.exit == nullptr && was_dismissed(world, it.rank); };
  if (!std::ranges::all_of(candidates, dismissed)) std::erase_if(candidates, dismissed);

  // A launcher that does not tell kills the rest only once one rank has gone.
  const Nanos first_gone = first_to_go(world, candidates);
  bool any_exit = false, only_victims = true;
  for (const Death& death : candidates) {
    any_exit = any_exit || death.exit != nullptr;
    only_victims = only_victims && (death.exit == nullptr || (death.victim && death.timed_out == nullptr));
  }
  std::erase_if(candidates, [&](const Death& it) {
    if (it.exit != nullptr || world[it.rank].finish || it.time <= first_gone) return false;
    const int status = wait_status(world, it.rank);
    if (status > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM) return true;
    // A rank that broke the others' connections may yet be seen to go just after them.
    return any_exit && !(only_victims && it.time - first_gone < kSettleTime);
  });
}

}  // namespace

std::optional<Death> first_death(const World& world, const Disagreement* disagreement) {
  std::vector<Death> candidates;
  const auto stranded = stranded_ranks(world);
  for (const int rank : world.ranks()) {
    if (const auto found = candidate(world, rank, disagreement, stranded)) candidates.push_back(*found);
  }
  drop_killed_by_launcher(world, candidates);
  if (candidates.empty()) return std::nullopt;

  const Death& first = *std::ranges::min_element(
      candidates, {}, [](const Death& it) { return std::pair(it.victim && it.timed_out == nullptr, it.time); });
  // The supervisor sees a silent death a little after its victims feel it.
  const Nanos first_gone = first_to_go(world, candidates);
  for (const Death& other : candidates) {
    if (first.victim && !other.victim && other.time <= first_gone) return other;
  }
  if (disagreement == nullptr) return first;
  if (disagreement->left.contains(first.rank) && disagreement->sides().size() == 2 && !first.victim) return first;
  if (first.timed_out != nullptr && disagreement->time >= first.time) return first;
  return !first.victim && first.time <= disagreement->time ? std::optional(first) : std::nullopt;
}

std::string describe_death(const World& world, const Death& death, bool several) {
  if (death.exit != nullptr) {
    if (death.exit->how == Exit::kSignal) return "crashed with " + death.exit->text;
    if (death.exit->how == Exit::kCall)
      return death.exit->text == "SystemExit" ? "raised SystemExit" : "called " + death.exit->text;
    return "raised " + death.exit->text;
  }
  const int status = wait_status(world, death.rank);
  if (status > 0 && WIFSIGNALED(status)) {
    const char* name = sigabbrev_np(WTERMSIG(status));
    return fmt::format("{} killed by SIG{}", several ? "were" : "was",
                       name != nullptr ? name : fmt::to_string(WTERMSIG(status)));
  }
  if (const auto& finish = world[death.rank].finish; finish || status >= 0) {
    return fmt::format("exited with status {}", status >= 0 ? WEXITSTATUS(status) : finish->status);
  }
  return fmt::format("vanished without running {} exit handlers", several ? "their" : "its");
}

std::vector<int> died_alike(const World& world, const Death& death, const Disagreement* disagreement) {
  const trace::SiteId site = death.exit != nullptr ? death.exit->site : 0;
  std::vector<int> dead;
  const auto stranded = stranded_ranks(world);
  for (const int rank : world.ranks()) {
    const auto other = candidate(world, rank, disagreement, stranded);
    const Exit* exit = other ? other->exit : nullptr;
    const bool alike = other && (site != 0 ? exit != nullptr && exit->site == site
                                           : exit == nullptr && death.exit == nullptr &&
                                                 was_dismissed(world, rank) == was_dismissed(world, death.rank) &&
                                                 describe_death(world, *other) == describe_death(world, death));
    if (rank == death.rank || alike) dead.push_back(rank);
  }
  return dead;
}

}  // namespace ranksan::model
