#include "harness/model/arrivals.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "harness/model/median.hpp"
#include "harness/trace/format/hash.hpp"

namespace ranksan::model {

using trace::Nanos;

Arrivals::Arrivals(trace::RankTable table)
    : table_(std::move(table)), groups_(table_.size()), clocks_(table_.size()), total_lateness_(table_.size()) {
  for (int rank = 0; rank < table_.size(); ++rank) {
    if (table_.ranks[rank] != nullptr) traced_.push_back(rank);
  }
  number_groups();
  match_clocks();
  match_collectives();
  sum_lateness();
}

void Arrivals::number_groups() {
  std::map<std::tuple<std::string, int, int>, int> numbers;
  for (const int rank : traced_) {
    for (const auto& [id, group] : table_.ranks[rank]->groups) {
      const int first_member = group.ranks.empty() ? trace::kNoRank : group.ranks.front();
      const int next = static_cast<int>(numbers.size());
      groups_[rank][id] = numbers.try_emplace({group.name, group.generation, first_member}, next).first->second;
    }
  }
}

// The checks need the hosts' clocks only within bounds, which is too coarse for lateness. A collective ends at about
// the same moment on all of its ranks, so the usual difference between those ends is the difference between the clocks.
void Arrivals::match_clocks() {
  std::map<std::string, std::vector<int>> hosts;
  for (const int rank : traced_) hosts[table_.ranks[rank]->start.host].push_back(rank);
  several_clocks_ = hosts.size() > 1;
  if (!several_clocks_) return;

  std::unordered_map<Key, Nanos> known_ends;
  for (const auto& [host, ranks] : hosts) {
    std::unordered_map<Key, Nanos> ends;
    for (const int rank : ranks) {
      for (const trace::Collective& collective : table_.ranks[rank]->collectives) {
        const auto key = key_of(rank, collective);
        if (key && collective.completed()) ends.try_emplace(*key, collective.ended);
      }
    }
    std::vector<Nanos> differences;
    for (const auto& [key, end] : ends) {
      if (const auto known = known_ends.find(key); known != known_ends.end())
        differences.push_back(end - known->second);
    }
    // With no collective in common, the best guess is that the ranks started together.
    const Nanos clock = differences.empty() ? table_.ranks[ranks.front()]->start.time : median(differences);
    for (const int rank : ranks) clocks_[rank] = clock;
    for (const auto& [key, end] : ends) known_ends.try_emplace(key, end - clock);
  }
}

void Arrivals::match_collectives() {
  struct Times {
    std::vector<Nanos> times;
    std::pair<Nanos, int> last{INT64_MIN, 0};
  };
  std::unordered_map<Key, Times> arrivals;
  for (const int rank : traced_) {
    for (const trace::Collective& collective : table_.ranks[rank]->collectives) {
      const auto key = key_of(rank, collective);
      if (!key) continue;
      Times& those = arrivals[*key];
      those.times.push_back(collective.issued - clocks_[rank]);
      those.last = std::max(those.last, {those.times.back(), rank});
    }
  }
  for (auto& [key, those] : arrivals) {
    const MatchedCollective matched{.id = static_cast<int>(matched_.size()),
                                    .arrived = static_cast<int>(those.times.size()),
                                    .last_rank = those.last.second,
                                    .quorum = median(std::move(those.times))};
    matched_.emplace(key, matched);
  }
}

// One delay makes a rank late for every bucket of a backward, so time that several collectives share counts once.
void Arrivals::sum_lateness() {
  for (const int rank : traced_) {
    std::vector<std::pair<Nanos, Nanos>> delays;
    for (const trace::Collective& collective : table_.ranks[rank]->collectives) {
      const Nanos late = lateness(rank, collective);
      if (late > 0) delays.emplace_back(collective.issued - late, collective.issued);
    }
    std::ranges::sort(delays);
    Nanos counted_until = INT64_MIN;
    for (const auto& [from, until] : delays) {
      if (until <= counted_until) continue;
      total_lateness_[rank] += until - std::max(from, counted_until);
      counted_until = until;
    }
  }
}

std::optional<Arrivals::Key> Arrivals::key_of(int rank, const trace::Collective& collective) const {
  // Ranks reach the creation of a group as their imports happen to finish, which says nothing about training.
  if (trace::is_point_to_point(collective.signature.op) || collective.signature.op == trace::Op::kCreateGroup) {
    return std::nullopt;
  }
  const auto group = groups_[rank].find(collective.group);
  if (group == groups_[rank].end()) return std::nullopt;
  return trace::hash_of(group->second, collective.sequence, trace::agreement_key(collective.signature));
}

const MatchedCollective* Arrivals::match(int rank, const trace::Collective& collective) const {
  const auto key = key_of(rank, collective);
  return key ? &matched_.at(*key) : nullptr;
}

Nanos Arrivals::lateness(int rank, const trace::Collective& collective) const {
  const MatchedCollective* met = match(rank, collective);
  return met == nullptr ? 0 : std::max<Nanos>(collective.issued - clocks_[rank] - met->quorum, 0);
}

}  // namespace ranksan::model
