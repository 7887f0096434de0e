#include "harness/model/pace.hpp"

#include <set>

#include "harness/model/arrivals.hpp"
#include "harness/model/median.hpp"
#include "harness/trace/read/nodes.hpp"

namespace ranksan::model {
namespace {

// Clocks are matched by the ends of collectives, and the probe sees the end of one on NCCL this late at most.
constexpr Nanos kLongestPoll = trace::kSecond / 50;

/// The time lost at a step's collectives. One that blocks the host puts the ranks in step again, so those add up. One
/// delay shows at each of the others, as at all of DDP's buckets, so of those only the longest counts.
struct Loss {
  Nanos blocking = 0;
  Nanos overlapped = 0;

  void add(Nanos time, bool blocks) { blocks ? void(blocking += time) : void(overlapped = std::max(overlapped, time)); }
  Nanos total() const { return std::max(blocking, overlapped); }
};

struct Tally {
  Loss late, waited;
  Nanos end = INT64_MIN;
  Nanos transfer = 0;
  std::optional<Nanos> queued;
  Nanos longest = 0;
  const Collective* worst = nullptr;
};

// The stages of a pipeline wait for each other by design, so there only a model's replicas are compared.
std::vector<const SharedGroup*> comparable_groups(const World& world) {
  const auto passes_activations = [&](int rank) {
    return std::ranges::any_of(world[rank].collectives, [](const Collective& it) {
      return trace::is_point_to_point(it.signature.op) && trace::is_floating(it.signature) && it.progress.backwards > 0;
    });
  };
  const bool pipelined = std::ranges::any_of(world.ranks(), passes_activations);
  std::set<std::vector<int>> replicas;
  for (const Replicas& model : world.models()) {
    if (const trace::Model& first = *model.begin()->second; pipelined && first.data_parallel)
      replicas.insert(first.peers.items());
  }
  std::vector<const SharedGroup*> groups;
  for (const SharedGroup& group : world.groups()) {
    if (group.ranks.size() > 1 && group.created.size() == group.ranks.size() &&
        (!pipelined || replicas.contains(group.ranks.items())))
      groups.push_back(&group);
  }
  return groups;
}

class Tallies {
 public:
  explicit Tallies(const World& world) : world_(world), clocks_(world.size()) {
    const auto is_elsewhere = [&](int rank) {
      return world[rank].start.host != world[world.ranks().front()].start.host;
    };
    several_clocks_ = std::ranges::any_of(world.ranks(), is_elsewhere);
    if (!several_clocks_) return;
    const Arrivals arrivals(world.table());
    for (const int rank : world.ranks()) clocks_[rank] = arrivals.clock(rank);
  }

  void add(const SharedGroup& group, std::uint64_t sequence) {
    std::vector<const Collective*> parts;
    std::vector<Nanos> times;
    for (const auto& [rank, queue] : group.queues) {
      const Collective* it = queue.at(sequence);
      if (it == nullptr || !it->completed() || it->has(trace::kSideThread) || it->progress.backwards == 0 ||
          it->issued < world_[rank].whole_since || (it->signature.nccl && it->started == 0)) {
        return;
      }
      parts.push_back(it);
      times.push_back((it->signature.nccl ? it->started : it->issued) - clocks_[rank]);
    }
    const Collective& first = *parts.front();
    const bool blocks = first.has(trace::kBlocking) && !first.signature.nccl &&
                        trace::synchronizes(first, *group.created.begin()->second);
    const Nanos quorum = median(times), last = std::ranges::max(times);
    if (several_clocks_ && first.signature.nccl) uncertainty = kLongestPoll;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      Tally& tally = by_rank[group.ranks[i]][parts[i]->progress.backwards];
      const Nanos late = std::max<Nanos>(times[i] - quorum, 0);
      tally.late.add(late, blocks);
      tally.waited.add(last - times[i], blocks);
      if (last > tally.end) {
        tally.end = last;
        tally.queued = first.signature.nccl ? std::optional(parts[i]->started - parts[i]->issued) : std::nullopt;
        tally.transfer =
            first.signature.nccl ? 0 : std::max<Nanos>(parts[i]->ended - clocks_[group.ranks[i]] - last, 0);
      }
      if (late <= tally.longest) continue;
      tally.longest = late;
      tally.worst = parts[i];
    }
  }

  std::map<int, std::map<std::uint32_t, Tally>> by_rank;
  Nanos uncertainty = 0;

 private:
  const World& world_;
  std::vector<Nanos> clocks_;
  bool several_clocks_ = false;
};

}  // namespace

std::map<int, Pace> paces_of(const World& world) {
  Tallies tallies(world);
  for (const SharedGroup* group : comparable_groups(world)) {
    for (const Collective* collective : group->queues.begin()->second.known())
      tallies.add(*group, collective->sequence);
  }
  std::map<int, Pace> paces;
  for (const auto& [rank, steps] : tallies.by_rank) {
    Pace& pace = paces[rank] = {.uncertainty = tallies.uncertainty};
    std::map<trace::SiteId, int> counts;
    int most = 0;
    for (const Tally* previous = nullptr; const auto& [step, tally] : steps) {
      const Nanos length = previous != nullptr ? tally.end - previous->end : 0;
      previous = &tally;
      if (length <= 0) continue;
      pace.rounds.push_back({step, length, std::min(tally.late.total(), length), std::min(tally.waited.total(), length),
                             tally.transfer, tally.queued});
      if (tally.worst == nullptr || ++counts[tally.worst->site] <= most) continue;
      ++most;
      pace.worst = tally.worst;
    }
    if (pace.worst == nullptr) continue;
    pace.waiters = world.group_of(rank, *pace.worst)->ranks.items();
    std::erase(pace.waiters, rank);
  }
  return paces;
}

}  // namespace ranksan::model
