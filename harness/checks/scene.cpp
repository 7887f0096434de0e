#include "harness/checks/scene.hpp"

#include <fmt/format.h>

#include "harness/checks/finding.hpp"

namespace ranksan::checks {

void Queue::add(const Collective& collective) {
  if (collective.sequence < first_ || collective.sequence > end()) collectives_.clear();
  if (collectives_.empty()) first_ = collective.sequence;
  // A call that the back end refused gives its place to the next one.
  collectives_.resize(collective.sequence - first_);
  collectives_.push_back(&collective);
}

const Collective* Queue::at(std::uint64_t sequence) const {
  return sequence >= first_ && sequence < end() ? collectives_[sequence - first_] : nullptr;
}

Scene::Scene(const trace::Job& job, trace::World world) : job_(job), world_(std::move(world)), by_local_id_(size()) {
  for (int rank = 0; rank < size(); ++rank) {
    if (has(rank)) ranks_.push_back(rank);
  }
  line_up_groups();
  line_up_models();
}

void Scene::line_up_groups() {
  std::map<std::tuple<std::string, int, std::vector<int>>, SharedGroup*> known;
  for (const int rank : ranks_) {
    for (const auto& [id, group] : (*this)[rank].groups) {
      std::vector<int> members = group.ranks;
      std::ranges::sort(members);
      if (!std::ranges::binary_search(members, rank) || members.front() < 0 || members.back() >= size()) continue;
      SharedGroup*& shared = known[{group.name, group.generation, members}];
      if (shared == nullptr) {
        shared = &groups_.emplace_back();
        const bool everyone = std::ssize(members) == size();
        shared->name =
            group.name == "0" && everyone ? "default" : fmt::format("{} ({})", group.name, describe_ranks(members));
        for (const int member : members) shared->queues[member];
        shared->ranks = std::move(members);
      }
      shared->created[rank] = &group;
      by_local_id_[rank][id] = shared;
    }
    for (const Collective& collective : (*this)[rank].collectives) {
      const auto found = by_local_id_[rank].find(collective.group);
      if (found == by_local_id_[rank].end()) continue;
      SharedGroup& group = *found->second;
      const trace::Signature& what = collective.signature;
      if (what.op == trace::Op::kSend) {
        group.channels[{rank, what.root, what.tag}].sends.add(collective);
      } else if (what.op != trace::Op::kRecv) {
        group.queues[rank].add(collective);
      } else if (what.root != trace::kNoRank) {
        group.channels[{what.root, rank, what.tag}].receives.add(collective);
      } else if (group.open_receivers.empty() || group.open_receivers.back() != rank) {
        group.open_receivers.push_back(rank);
      }
    }
  }
}

void Scene::line_up_models() {
  std::map<std::pair<std::vector<int>, int>, Replicas> known;
  for (const int rank : ranks_) {
    std::map<std::vector<int>, int> earlier;
    for (const auto& [id, model] : (*this)[rank].models) known[{model.peers, earlier[model.peers]++}][rank] = &model;
  }
  for (auto& [key, replicas] : known) {
    if (!key.first.empty()) models_.push_back(std::move(replicas));
  }
}

const SharedGroup* Scene::group_of(int rank, const Collective& collective) const {
  const auto found = by_local_id_[rank].find(collective.group);
  return found == by_local_id_[rank].end() ? nullptr : found->second;
}

const trace::Gone* Scene::gone(int rank) const {
  return has(rank) && (*this)[rank].gone ? &*(*this)[rank].gone : nullptr;
}

bool Scene::over() const {
  return job_.end || std::ranges::all_of(ranks_, [&](int rank) { return gone(rank) != nullptr; });
}

std::vector<int> minority(const std::vector<std::vector<int>>& classes, std::size_t members) {
  std::vector<int> ranks;
  if (classes.empty() || classes.front().size() * 2 <= members) return ranks;
  for (std::size_t i = 1; i < classes.size(); ++i) ranks.insert(ranks.end(), classes[i].begin(), classes[i].end());
  std::ranges::sort(ranks);
  return ranks;
}

}  // namespace ranksan::checks
