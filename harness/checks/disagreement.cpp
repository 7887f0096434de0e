#include "harness/checks/disagreement.hpp"

#include <set>

#include "harness/checks/waits.hpp"
#include "harness/trace/group_series.hpp"
#include "harness/trace/hash.hpp"

namespace ranksan::checks {
namespace {

using Over = Disagreement::Over;
using trace::Signature;

bool shapes_clash(const Signature& a, const Signature& b) {
  return a.shape != b.shape && real_shape(a) != 0 && real_shape(b) != 0 && real_shape(a) != real_shape(b);
}

bool agree(const Signature& a, const Signature& b) {
  return trace::agreement_key(a) == trace::agreement_key(b) && !shapes_clash(a, b);
}

std::optional<Over> conflict_at(const SharedGroup& group, std::uint64_t sequence) {
  const Collective* first = nullptr;
  std::uint64_t balance = 0;
  std::size_t present = 0;
  for (const auto& [rank, queue] : group.queues) {
    const Collective* collective = queue.at(sequence);
    if (collective == nullptr) continue;
    if (first == nullptr) first = collective;
    if (collective->history != first->history) return Over::kHistory;
    if (collective != first && !agree(collective->signature, first->signature)) return Over::kCollective;
    balance += collective->signature.balance;
    ++present;
  }
  return present == group.ranks.size() && balance != 0 ? std::optional(Over::kSizes) : std::nullopt;
}

Disagreement gather(const Scene& scene, const SharedGroup& group, std::uint64_t sequence, Over over) {
  Disagreement found{over, &group, sequence};
  for (const auto& [rank, queue] : group.queues) {
    if (const Collective* collective = queue.at(sequence)) {
      found.issued[rank] = collective;
    } else if (const auto left = queue.end() <= sequence ? departure(scene, rank, group) : std::nullopt) {
      found.left[rank] = *left;
    }
  }
  // It is a fact once a second side has shown itself.
  std::vector<Nanos> firsts;
  for (const auto& side : found.sides()) {
    Nanos first = INT64_MAX;
    for (const int rank : side) {
      first = std::min(first, found.issued.contains(rank) ? found.issued[rank]->issued : found.left[rank].time);
    }
    firsts.push_back(first);
  }
  std::ranges::sort(firsts);
  if (!firsts.empty()) found.time = firsts[std::min<std::size_t>(1, firsts.size() - 1)];
  return found;
}

/// The first place from `sequence` on that no member has forgotten.
std::uint64_t next_comparable(const SharedGroup& group, std::uint64_t sequence) {
  for (std::optional<std::uint64_t> before; before != sequence;) {
    before = sequence;
    for (const auto& [rank, queue] : group.queues) sequence = queue.skip_forgotten(sequence);
  }
  return sequence;
}

std::optional<Disagreement> among_collectives(const Scene& scene, const SharedGroup& group) {
  std::uint64_t end = 0, first_skipped = UINT64_MAX;
  for (const auto& [rank, queue] : group.queues) {
    end = std::max(end, queue.end());
    // With records dropped, the end of a queue is only a lower bound.
    if (departure(scene, rank, group) && (queue.end() > 0 || !scene[rank].dropped)) {
      first_skipped = std::min(first_skipped, queue.end());
    }
  }
  for (auto sequence = next_comparable(group, 0); sequence < end; sequence = next_comparable(group, sequence + 1)) {
    if (const auto over = conflict_at(group, sequence)) return gather(scene, group, sequence, *over);
    if (sequence < first_skipped) continue;
    Disagreement found = gather(scene, group, sequence, Over::kCollective);
    // NCCL connects at first use, so a group that is never used needs nobody.
    const bool needed = std::ranges::any_of(found.issued, [](const auto& entry) {
      return entry.second->signature.op != trace::Op::kCreateGroup || !entry.second->completed();
    });
    if (needed) return found;
  }
  return std::nullopt;
}

// A receive may be posted for a message that need never come, so it counts only once it is waited for.
bool is_waited_for(const Process& process, const Collective& message) {
  if (message.failed || (message.signature.nccl && message.pending())) return true;
  const trace::Span* wait = process.last_span(trace::SpanKind::kWait);
  return wait != nullptr && wait->ended == 0 && wait->subject == message.id;
}

void among_messages(const Scene& scene, const SharedGroup& group, std::vector<Disagreement>& found) {
  for (const auto& [ends, channel] : group.channels) {
    const auto [sender, receiver, tag] = ends;
    if (std::ranges::binary_search(group.open_receivers, receiver)) continue;
    const std::uint64_t paired = std::min(channel.sends.end(), channel.receives.end());
    for (const Collective* send : channel.sends.known()) {
      const std::uint64_t sequence = send->sequence;
      const Collective* receive = channel.receives.at(sequence);
      if (receive == nullptr) continue;
      const Signature &a = send->signature, &b = receive->signature;
      if (a.dtype == b.dtype && a.elements == b.elements && !shapes_clash(a, b)) continue;
      found.push_back({Over::kMessage,
                       &group,
                       sequence,
                       {{sender, send}, {receiver, receive}},
                       {},
                       {},
                       std::max(send->issued, receive->issued)});
      break;
    }
    const bool unreceived = channel.sends.end() > paired;
    const Collective* lone = (unreceived ? channel.sends : channel.receives).at(paired);
    const auto [waiter, peer] = unreceived ? std::pair(sender, receiver) : std::pair(receiver, sender);
    if (lone == nullptr || !is_waited_for(scene[waiter], *lone)) continue;
    if (const auto left = departure(scene, peer, group)) {
      found.push_back(
          {Over::kMessage, &group, paired, {{waiter, lone}}, {{peer, *left}}, {}, std::max(lone->issued, left->time)});
    }
  }
}

/// The group that a process created under this one's name.
std::optional<trace::Group> namesake(const Process& process, const SharedGroup& group) {
  const trace::Group& model = *group.created.begin()->second;
  for (const auto& [id, theirs] : process.groups) {
    if (theirs.name == model.name && theirs.generation == model.generation && !theirs.ranks.empty()) return theirs;
  }
  return trace::find_group(process.other_groups, model.name, model.generation);
}

// Groups are named by counting the calls that create them, so a rank that skips one gives the next the wrong name.
std::optional<Disagreement> over_members(const Scene& scene, const SharedGroup& group) {
  std::optional<Disagreement> found;
  for (const int rank : group.ranks) {
    if (!scene.has(rank) || group.created.contains(rank)) continue;
    if (const auto theirs = namesake(scene[rank], group)) {
      found = {Over::kMembers, &group};
      found->time = std::max(group.created.begin()->second->time, theirs->time);
    }
  }
  return found;
}

}  // namespace

std::vector<std::vector<int>> Disagreement::sides() const {
  std::map<int, std::uint64_t> keys;
  for (const auto& [rank, collective] : issued) {
    const Signature& signature = collective->signature;
    keys[rank] = over == Over::kHistory ? collective->history
                                        : trace::hash_of(trace::agreement_key(signature), real_shape(signature));
  }
  for (const auto& [rank, departure] : left) keys[rank] = 0;
  for (const auto& [rank, theirs] : created) {
    keys[rank] = trace::hash_bytes(theirs.ranks.data(), theirs.ranks.size() * sizeof(int));
  }
  return classes_of(keys);
}

const Collective* Disagreement::collective_of(int rank) const {
  const auto found = issued.find(rank);
  return found == issued.end() ? nullptr : found->second;
}

trace::SiteId Disagreement::site_of(int rank) const {
  if (const Collective* collective = collective_of(rank)) return collective->site;
  return created.contains(rank) ? created.at(rank).site : left.at(rank).site;
}

std::string Disagreement::what(int rank) const {
  if (const Collective* collective = collective_of(rank)) return trace::describe(collective->signature);
  return created.contains(rank) ? "a group of " + describe_ranks(created.at(rank).ranks) : "nothing more";
}

bool has_pending_conflict(const Scene& scene) {
  std::set<std::tuple<const SharedGroup*, std::uint64_t, std::uint64_t, std::uint64_t>> seen;
  for (const auto& [rank, wait] : find_waits(scene)) {
    const Collective& own = *wait.collective;
    const SharedGroup* group = scene.group_of(rank, own);
    if (group == nullptr || trace::is_point_to_point(own.signature.op) || !is_stuck(scene, {rank})) continue;
    if (!seen.emplace(group, own.sequence, agreement_key(own.signature), real_shape(own.signature)).second) continue;
    for (const auto& [other, queue] : group->queues) {
      const Collective* theirs = queue.at(own.sequence);
      if (theirs != nullptr ? !agree(own.signature, theirs->signature) : departure(scene, other, *group).has_value())
        return true;
    }
  }
  return false;
}

std::optional<Disagreement> first_disagreement(const Scene& scene) {
  std::vector<Disagreement> found;
  for (const SharedGroup& group : scene.groups()) {
    if (auto disagreement = over_members(scene, group)) {
      found.push_back(std::move(*disagreement));
      continue;
    }
    if (auto disagreement = among_collectives(scene, group)) found.push_back(std::move(*disagreement));
    among_messages(scene, group, found);
  }
  if (found.empty()) return std::nullopt;
  Disagreement first = std::move(*std::ranges::min_element(found, {}, &Disagreement::time));
  for (const int rank : scene.ranks()) {
    if (first.over != Over::kMembers) break;
    if (auto theirs = namesake(scene[rank], *first.group)) first.created[rank] = std::move(*theirs);
  }
  return first;
}

}  // namespace ranksan::checks
