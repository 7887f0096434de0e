#include "harness/checks/hangs/nodes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <set>
#include <utility>

#include "harness/checks/hangs/sides.hpp"
#include "harness/checks/registry.hpp"
#include "harness/model/nodes.hpp"
#include "harness/trace/read/nodes.hpp"

namespace ranksan::checks {
namespace {

using trace::End;
using trace::Node;

constexpr std::size_t kMostHostsNamed = 4;  // So many hosts fit in a headline.
// Time for the other nodes to fail in the same way, whose imports take some seconds more or less.
constexpr Nanos kFailureGrace = 5 * trace::kSecond;
constexpr const char* kMergeHelp = "give every node the same --out, or merge theirs with: ranksan report NODE_DIR...";

std::string describe_nodes(const std::vector<const Node*>& nodes) {
  std::vector<std::string> names;
  for (const Node* node : nodes) {
    if (names.size() < kMostHostsNamed) names.push_back(describe_node(*node));
  }
  if (nodes.size() > kMostHostsNamed) names.push_back(fmt::format("{} more nodes", nodes.size() - kMostHostsNamed));
  return fmt::to_string(fmt::join(names, ", "));
}

std::vector<const Node*> vanished_nodes(const trace::Job& job) {
  std::vector<const Node*> nodes;
  for (const Node& node : job.nodes) {
    if (node.vanished) nodes.push_back(&node);
  }
  return nodes;
}

Finding vanishing(const trace::Job& job, std::vector<int> ranks) {
  Finding finding{&kRankDied, describe_nodes(vanished_nodes(job)) + " vanished"};
  finding.message += ranks.empty() ? " while the other nodes needed it" : ", with " + describe_ranks(ranks);
  finding.notes.emplace_back("the ranksan there fell silent, and recorded no end");
  finding.help = "look at the machine: it crashed, was killed or preempted, or lost its network";
  finding.ranks = std::move(ranks);
  return finding;
}

// What a vanished rank waited in when its trace broke off, it may have left.
std::vector<Side> as_last_seen(const World& world, const std::vector<Side>& sides) {
  std::vector<Side> result;
  for (Side present : sides) {
    Side past = present;
    const auto was_last_seen = [&](int rank) { return past.action.role == kWaits && has_vanished(world, rank); };
    std::erase_if(present.ranks, was_last_seen);
    std::erase_if(past.ranks, std::not_fn(was_last_seen));
    if (!present.ranks.empty()) result.push_back(std::move(present));
    if (past.ranks.empty()) continue;
    past.action.role = "was last seen in {operation}";
    result.push_back(std::move(past));
  }
  result.resize(std::min(result.size(), Finding::kMostSides));
  return result;
}

// A completed collective proves that its ranks run, whether or not their traces are here.
bool has_ranks_elsewhere(const World& world) {
  if (world.job().origin != trace::Job::Origin::kWatched || std::ssize(world.ranks()) == world.size()) return false;
  return std::ranges::any_of(world.groups(), [&](const SharedGroup& group) {
    if (std::ranges::all_of(group.ranks, [&](int rank) { return world.has(rank); })) return false;
    const auto& [rank, own] = *group.created.begin();
    return world[rank].dropped || std::ranges::any_of(world[rank].collectives, [&](const Collective& collective) {
             return collective.group == own->id && collective.completed() && trace::synchronizes(collective, *own);
           });
  });
}

Finding without_blaming_the_unseen(const World& world, Finding symptom) {
  std::vector<int> unseen;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (!world.has(rank)) unseen.push_back(rank);
  }
  const std::string lack = fmt::format("the cause may lie with {}, not watched here", describe_ranks(unseen));
  symptom.help = kMergeHelp;
  if (auto* graph = std::get_if<WaitGraph>(&symptom.picture)) {
    for (auto& [rank, state] : graph->states) state = world.has(rank) ? state : "not watched";
  }
  if (symptom.kind == &kRankStalled) {
    if (std::erase_if(symptom.ranks, [&](int rank) { return !world.has(rank); }) == 0) return symptom;
    symptom.message = symptom.ranks.empty()
                          ? "the ranks here wait, and " + lack
                          : fmt::format("{} made no progress, and {}", describe_ranks(symptom.ranks), lack);
  } else if (symptom.kind != &kCollectiveStalled) {
    symptom.notes.push_back(std::exchange(symptom.message, "a collective failed under the ranks here, and " + lack));
    symptom.kind = &kJobFailed;
    symptom.ranks.clear();
  }
  return symptom;
}

std::optional<Finding> find_failed_start(const trace::Job& job) {
  std::set<std::size_t> with_ranks;
  for (const Process& process : job.processes) {
    if (process.join) with_ranks.insert(process.node);
  }
  std::vector<const Node*> failed;
  for (std::size_t index = 0; index < job.nodes.size(); ++index) {
    const auto& end = job.nodes[index].end;
    if (end && end->how == End::kExited && end->status != 0 && !with_ranks.contains(index))
      failed.push_back(&job.nodes[index]);
  }
  // An elastic job may have nodes to spare.
  const auto left = std::ssize(job.nodes) - std::ssize(failed);
  if (failed.empty() || left == 0 || left >= job.launch.nodes) return std::nullopt;
  std::ranges::sort(failed, {}, [](const Node* node) { return node->end->time; });
  if (!job.end && job.time - failed.front()->end->time < kFailureGrace) return std::nullopt;
  Finding finding{&kJobFailed, fmt::format("{} exited with status {} before any rank there joined the job",
                                           describe_nodes(failed), failed.front()->end->status)};
  finding.help = "read the job's output on that node";
  finding.hangs = true;
  return finding;
}

}  // namespace

Finding trace_to_node(const World& world, Finding symptom) {
  if (has_vanished_node(world.job())) {
    std::vector<int> ranks;
    // It may have gone before it had copied a rank's first record.
    const bool all_nodes_came = describe_absent_nodes(world.job(), {}).empty();
    for (int rank = 0; rank < world.size(); ++rank) {
      if (world.has(rank) ? has_vanished(world, rank) : all_nodes_came) ranks.push_back(rank);
    }
    Finding finding = vanishing(world.job(), std::move(ranks));
    finding.sides = as_last_seen(world, symptom.sides);
    finding.hangs = symptom.hangs;
    finding.unproved = symptom.unproved;
    if (auto* graph = std::get_if<WaitGraph>(&symptom.picture)) {
      graph->states.clear();
      for (const int rank : finding.ranks) graph->states[rank] = "vanished";
      for (WaitGraph::Edge& edge : graph->edges) edge.awaited = finding.ranks;
      finding.picture = std::move(*graph);
    }
    return finding;
  }
  if (has_ranks_elsewhere(world)) return without_blaming_the_unseen(world, std::move(symptom));
  if (symptom.kind == &kRankStalled && !std::ranges::all_of(symptom.ranks, [&](int rank) { return world.has(rank); })) {
    const std::string absent = describe_absent_nodes(world.job(), {});
    if (!absent.empty()) symptom.message = fmt::format("{} never started: {}", absent, symptom.message);
  }
  return symptom;
}

void note_nodes(const World& world, Finding& finding) {
  const auto& nodes = world.job().nodes;
  if (nodes.size() < 2) return;
  std::map<std::size_t, std::vector<int>> by_node;
  for (const int rank : finding.ranks) {
    if (world.has(rank) && !has_vanished(world, rank)) by_node[world[rank].node].push_back(rank);
  }
  std::vector<std::pair<std::vector<int>, std::size_t>> by_rank;
  for (auto& [node, ranks] : by_node) by_rank.emplace_back(std::move(ranks), node);
  std::ranges::sort(by_rank);
  std::vector<std::string> parts;
  for (const auto& [ranks, node] : by_rank) {
    if (parts.size() == kMostHostsNamed) break;
    parts.push_back(fmt::format("{} {} on {}", describe_ranks(ranks), ranks.size() == 1 ? "is" : "are",
                                describe_node(nodes[node])));
  }
  if (by_rank.size() > kMostHostsNamed) parts.emplace_back("the rest are on other nodes");
  if (!parts.empty()) finding.notes.push_back(fmt::to_string(fmt::join(parts, "; ")));
}

std::optional<Finding> find_node_fault(const trace::Job& job, const std::vector<trace::RankTable>& worlds) {
  if (job.end && job.end->how == End::kInterrupted) return std::nullopt;
  if (auto finding = find_failed_start(job)) return finding;
  const bool stopped = job.end && job.end->how == End::kStopped;
  if (has_vanished_node(job) && (job.end ? stopped || job.end->status != 0 : worlds.empty())) {
    Finding finding = vanishing(job, {});
    finding.hangs = true;
    return finding;
  }
  const std::string absent = describe_absent_nodes(job, worlds);
  if (!stopped || absent.empty() || !worlds.empty()) return std::nullopt;
  Finding finding{&kRankStalled, fmt::format("{} never started, and the launcher waited for {} s", absent,
                                             (job.time - job.launch.time) / trace::kSecond)};
  std::vector<const Node*> present;
  for (const Node& node : job.nodes) present.push_back(&node);
  finding.notes.push_back("started: " + describe_nodes(present));
  finding.help = "start `ranksan run` on every node, with the same --out on a file system that they share";
  finding.hangs = true;
  return finding;
}

std::vector<std::string> node_gaps(const trace::Job& job, const std::vector<trace::RankTable>& worlds) {
  std::vector<std::string> gaps;
  if (has_vanished_node(job)) gaps.push_back("the traces of " + describe_nodes(vanished_nodes(job)) + " break off");
  if (const std::string absent = describe_absent_nodes(job, worlds); !absent.empty())
    gaps.push_back(fmt::format("{} left no trace here; if it ran, {}", absent, kMergeHelp));
  return gaps;
}

}  // namespace ranksan::checks
