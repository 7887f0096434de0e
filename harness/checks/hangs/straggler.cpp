#include <fmt/format.h>

#include <cmath>
#include <ranges>

#include "harness/checks/hangs/causes.hpp"
#include "harness/model/median.hpp"
#include "harness/model/pace.hpp"
#include "harness/model/phases.hpp"

namespace ranksan::checks {
namespace {

using trace::SpanKind;

// Of the others' work: halfway between an equal rank and one that is a fifth slower.
constexpr double kLeastShare = 0.1;
// Of the time: halfway between having a core and sharing it with one other process.
constexpr double kStarvedWhenBusy = 0.25;
// Two of the periods for which Linux can hold a process back to keep it within its quota.
constexpr Nanos kLeastLost = trace::kSecond / 5;
// Linux's shortest time slice. Threads that share a core do less work than this one after the other, often in one
// order.
constexpr Nanos kLeastLate = 750'000;
// It must be late in more rounds than chance would have any rank once in so many runs. For 100 ranks, that takes 20.
constexpr double kChance = 1e-4;
constexpr std::size_t kLeastRounds = 20;
// The median of noisy steps may pass the least share by chance. At this level, chance must explain less than half.
constexpr double kDoubt = 0.01;
// Twice what a page shows.
constexpr std::size_t kMostBars = 32;

double chance_of(int heads, int tosses) {
  double sum = 0;
  for (int k = heads; k <= tosses; ++k)
    sum += std::exp(std::lgamma(tosses + 1) - std::lgamma(k + 1) - std::lgamma(tosses - k + 1) - tosses * std::log(2));
  return sum;
}

Nanos lower_bound_of_median(std::vector<Nanos> values) {
  const int count = static_cast<int>(values.size());
  const auto heads = std::views::iota(1, count);
  const auto likely = std::ranges::partition_point(heads, [&](int it) { return chance_of(it, count) > kDoubt; });
  const auto bound = values.end() - 1 - (likely - heads.begin());
  std::ranges::nth_element(values, bound);
  return *bound;
}

double in_seconds(Nanos time) { return static_cast<double>(time) / trace::kSecond; }
std::string in_words(Nanos time) {
  const double milliseconds = 1000 * in_seconds(time);
  return fmt::format("{:.{}f} ms", milliseconds, milliseconds < 10 ? 1 : 0);
}

/// A rank that is late because it waited for another is not to blame, so its own waits are taken off.
struct Lateness {
  Nanos step = 0;  ///< Medians, for each step.
  Nanos work = 0;  ///< The others', but at least half of the step, so that a warning means a loss worth mending.
  Nanos late = 0;
  Nanos surely_late = 0;
  Nanos waited = 0;
  Nanos lost = 0;
  double share = 0;  ///< Of the run.
  int rounds_late = 0;
  bool gpu_awaits_host = false;

  explicit Lateness(const Pace& pace) {
    std::vector<Nanos> lengths, works, lates, waits, steps, queues;
    Nanos total = 0;
    for (const Round* previous = nullptr; const Round& round : pace.rounds) {
      lengths.push_back(round.length);
      lates.push_back(round.late - round.waited - pace.uncertainty);
      works.push_back(round.length - round.late - round.transfer);
      waits.push_back(round.waited);
      if (previous != nullptr) steps.push_back(round.step - previous->step);
      if (round.queued) queues.push_back(*round.queued);
      previous = &round;
      rounds_late += lates.back() > 0 ? 1 : 0;
      total += round.length;
    }
    const Nanos accumulated = std::max<Nanos>(median(steps), 1);
    step = median(lengths) / accumulated;
    work = std::max(median(works) / accumulated, step / 2);
    late = median(lates) / accumulated;
    surely_late = lower_bound_of_median(lates) / accumulated;
    waited = median(waits) / accumulated;
    gpu_awaits_host = !queues.empty() && in_seconds(median(queues)) < kLeastShare * in_seconds(work);
    // By the median, so that a checkpoint or a slow first step is not laid to it.
    lost = median(lates) * std::ssize(lates);
    share = std::min(in_seconds(lost) / in_seconds(total), in_seconds(late) / in_seconds(std::max<Nanos>(step, 1)));
  }

  void limit_to(Nanos most) {
    // Both are estimates. Where a host syncs in each step they agree, and the smaller one would only be the unluckier.
    if (late <= 2 * most) return;
    const double part = in_seconds(std::max<Nanos>(most, 0)) / in_seconds(late);
    lost = static_cast<Nanos>(part * static_cast<double>(lost));
    share *= part;
    work += late - most;
    late = most;
    surely_late = std::min(surely_late, most);
  }

  bool is_beyond(double excuse) const {
    return late >= kLeastLate &&
           in_seconds(std::min(late, 2 * surely_late)) >= kLeastShare * in_seconds(work) + excuse * in_seconds(step);
  }
};

Phases phases_in(const World& world, int rank, const Pace& pace) {
  return phases_of(world[rank], pace.rounds.front().step, pace.rounds.back().step);
}

struct Straggler {
  int rank;
  Lateness lateness;
  Phases own;
  Phases peers;

  /// Zero if it is not known.
  double batch_ratio() const {
    return peers.elements > 0 ? static_cast<double>(own.elements) / static_cast<double>(peers.elements) : 0;
  }
  bool has_larger_batches() const { return batch_ratio() >= 1 + kLeastShare; }

  /// The share of a step that the machine may be to blame for. The scheduler may favour one rank for a long time. On a
  /// busy machine, so may the caches and the other half of a core, which nothing measures.
  double excuse() const {
    if (own.starved > kStarvedWhenBusy && !has_larger_batches()) return own.starved;
    return std::max(own.starved - peers.starved, 0.0);
  }
};

std::optional<Straggler> examine(const World& world, const std::map<int, Pace>& paces, int rank) {
  const Pace& pace = paces.at(rank);
  if (pace.rounds.size() < kLeastRounds || pace.worst == nullptr) return std::nullopt;
  const Lateness lateness(pace);
  if (!lateness.is_beyond(0) ||
      chance_of(lateness.rounds_late, static_cast<int>(pace.rounds.size())) > kChance / world.size()) {
    return std::nullopt;
  }
  const int peer = std::ranges::max(
      pace.waiters, {}, [&](int it) { return paces.at(it).rounds.empty() ? 0 : paces.at(it).rounds.back().waited; });
  Straggler found{rank, lateness, phases_in(world, rank, pace), phases_in(world, peer, pace)};
  // A host that does not wait for its GPU gets further ahead in each step, so the least difference between two hosts
  // soon leaves one GPU waiting all the time. Only what the peer's host could have saved is lost.
  if (lateness.gpu_awaits_host) {
    const Nanos excess = found.own.loading + found.own.host - found.peers.loading - found.peers.host;
    found.lateness.limit_to(std::max({found.peers.blocked, lateness.step - found.peers.period, excess}));
  }
  return found.lateness.is_beyond(found.excuse()) && found.lateness.lost >= kLeastLost ? std::optional(found)
                                                                                       : std::nullopt;
}

/// Returns the phase's name.
const char* locate_phase(Finding& finding, const World& world, const Straggler& it) {
  const auto locate_span = [&](SpanKind kind, const char* role) {
    const auto found = it.own.examples.find(kind);
    if (found != it.own.examples.end() && found->second != nullptr)
      locate(finding, world, it.rank, found->second->site, {role});
  };
  const Nanos loading = it.own.loading - it.peers.loading, host = it.own.host - it.peers.host;
  const Nanos compute = it.lateness.late - loading - host;
  if (loading > std::max(host, compute)) {
    locate_span(SpanKind::kFetch, "waits for its loader");
    if (const auto fetch = it.own.examples.find(SpanKind::kFetch); fetch != it.own.examples.end())
      locate_loader(finding, world, it.rank, static_cast<std::uint32_t>(fetch->second->subject));
    return "loading";
  }
  if (host > compute && !it.own.stretches.empty()) {
    const auto excess = [&](const auto& stretch) {
      const auto theirs = it.peers.stretches.find(stretch.first);
      return stretch.second - (theirs != it.peers.stretches.end() ? theirs->second : 0);
    };
    const auto [after, before] = std::ranges::max_element(it.own.stretches, {}, excess)->first;
    locate(finding, world, it.rank, after, {"is slow after this line"});
    locate(finding, world, it.rank, before, {"is slow before this line"});
    return "host";
  }
  locate_span(SpanKind::kForward, "ran the forward");
  locate_span(SpanKind::kBackward, "ran the backward");
  return "compute";
}

RankBars draw_steps(const World& world, const std::map<int, Pace>& paces, const Finding& finding) {
  RankBars bars{"A median step on each rank", {"loading", "compute", "host", "waiting for others"}};
  std::vector<int> ranks = finding.ranks;
  std::ranges::set_difference(world.ranks(), finding.ranks, std::back_inserter(ranks));
  ranks.resize(std::min(ranks.size(), kMostBars));
  for (const int rank : ranks) {
    const auto pace = paces.find(rank);
    if (pace == paces.end() || pace->second.rounds.empty()) continue;
    const Lateness lateness(pace->second);
    const Phases phases = phases_in(world, rank, pace->second);
    const Nanos compute = std::max<Nanos>(lateness.step - phases.loading - phases.host - lateness.waited, 0);
    bars.rows.push_back(
        {rank,
         {in_seconds(phases.loading), in_seconds(compute), in_seconds(phases.host), in_seconds(lateness.waited)}});
  }
  return bars;
}

Finding explain(const World& world, const std::map<int, Pace>& paces, const std::vector<Straggler>& stragglers) {
  const Straggler& worst =
      *std::ranges::max_element(stragglers, {}, [](const Straggler& it) { return it.lateness.late; });
  const Pace& pace = paces.at(worst.rank);
  Finding finding{&kStraggler};
  for (const Straggler& it : stragglers) finding.ranks.push_back(it.rank);
  const std::string phase = locate_phase(finding, world, worst);
  finding.message = fmt::format("the others keep waiting for {}, which is slow {}: {:.0f}% of the run is lost",
                                describe_ranks(finding.ranks), phase == "host" ? "on the host" : "in " + phase,
                                100 * worst.lateness.share);
  finding.notes.push_back(
      fmt::format("rank {} was late {} times of {}, in steps {} to {}: by {} of a median step of {}", worst.rank,
                  worst.lateness.rounds_late, pace.rounds.size(), pace.rounds.front().step, pace.rounds.back().step,
                  in_words(worst.lateness.late), in_words(worst.lateness.step)));
  finding.keys = {{"phase", phase}, {"share", worst.lateness.share}};
  finding.help = phase == "loading" ? "give its loader more workers, or look at its files and their storage"
                 : phase == "host"
                     ? "do that work less often, on another thread, or share it among the ranks"
                     : "look at its GPU's clocks and what else runs there, and at work that only this rank has";
  if (const double ratio = worst.batch_ratio(); ratio > 0) {
    finding.keys["batch_ratio"] = ratio;
    const bool larger = worst.has_larger_batches();
    finding.notes.push_back(larger ? fmt::format("its batches are larger: {:.1f} times the elements", ratio)
                                   : "its batches are no larger");
    if (larger) finding.help = "balance the batches between the ranks by their size, not by their count";
  }
  const SharedGroup& group = *world.group_of(worst.rank, *pace.worst);
  for (const int rank : pace.waiters) {
    const Collective* theirs = group.queues.at(rank).at(pace.worst->sequence);
    if (!std::ranges::binary_search(finding.ranks, rank))
      locate(finding, world, rank, theirs->site, {"waits in {operation}", call_of(*theirs)});
  }
  finding.picture = draw_steps(world, paces, finding);
  return finding;
}

class Stragglers : public Check {
 public:
  std::vector<Finding> findings(const Evidence& evidence) const override {
    const World& world = evidence.world;
    if (!world.has_trained() || !world.complete() || world.job().origin != trace::Job::Origin::kWatched ||
        evidence.causes.disagrees)
      return {};
    // A job that stands still is judged often, and its hang must not wait for this.
    const Process& first = world[world.ranks().front()];
    Known& known = known_[first];
    if (const std::pair now(first.progress.backwards, world.over()); std::exchange(known.at, now) != now)
      known.findings = find(world);
    return known.findings;
  }

  Coverage coverage(const World& world, Measures& measures) const override {
    if (!world.has_trained()) return not_applicable("no training step was seen");
    for (const auto& [rank, pace] : paces_of(world)) {
      if (pace.rounds.size() >= kLeastRounds) keep_most(measures, "steps_timed", std::ssize(pace.rounds));
    }
    return checked_by(
        measures, "steps_timed", "steps timed",
        not_applicable(fmt::format("it takes {} steps in which peers have collectives", kLeastRounds + 1)));
  }

 private:
  static std::vector<Finding> find(const World& world) {
    const auto paces = paces_of(world);
    std::vector<Straggler> stragglers;
    for (const auto& [rank, pace] : paces) {
      if (auto found = examine(world, paces, rank)) stragglers.push_back(std::move(*found));
    }
    if (stragglers.empty()) return {};
    return {explain(world, paces, stragglers)};
  }

  struct Known {
    std::pair<std::uint32_t, bool> at;
    std::vector<Finding> findings;
  };
  mutable PerProcess<Known> known_;
};

}  // namespace

const Kind kStraggler{
    .name = "straggler",
    .severity = Severity::kWarning,
    .meaning = "The other ranks keep waiting for one.",
    .explanation =
        "A step takes as long as its slowest rank. The others spend the difference in a collective, so profiles\n"
        "blame the network.\n\n"
        "A rank counts if it is late in nearly every step, by a tenth of the others' work or more. So warm-up, a\n"
        "checkpoint and an evaluation do not count. Nor do a pipeline's bubbles, or time for which a busy machine\n"
        "kept the rank from a core.",
    .help = "Balance the batches by size, speed up that rank's loader, or take the extra work off it.",
    .measures = {"steps_timed"}};

std::unique_ptr<Check> make_straggler_check() { return std::make_unique<Stragglers>(); }

}  // namespace ranksan::checks
