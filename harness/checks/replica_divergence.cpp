#include <fmt/format.h>

#include "harness/checks/checks.hpp"
#include "harness/checks/digests.hpp"
#include "harness/checks/sites.hpp"

namespace ranksan::checks {
namespace {

const trace::Digest& any(const Comparison& comparison) { return *comparison.begin()->second; }

std::vector<std::size_t> differing_parameters(const Comparison& comparison) {
  const auto& reference = any(comparison).parameters;
  std::vector<std::size_t> indices;
  for (std::size_t i = 0; i < reference.size(); ++i) {
    const auto differs = [&](const auto& it) {
      return i >= it.second->parameters.size() || it.second->parameters[i] != reference[i];
    };
    if (std::ranges::any_of(comparison, differs)) indices.push_back(i);
  }
  return indices;
}

// Local SGD lets replicas drift on purpose, and averages them now and then.
bool averages_by_hand(const Process& process) {
  return std::ranges::any_of(process.collectives, [](const Collective& it) {
    return it.signature.op == trace::Op::kAllReduce && !it.has(trace::kInBackward) && it.progress.backwards > 0 &&
           it.signature.elements >= 16;
  });
}

std::vector<const trace::Origin*> loads_between(const Process& process, std::uint32_t after, std::uint32_t before) {
  std::vector<const trace::Origin*> loads;
  for (const trace::Origin& origin : process.origins) {
    const std::uint32_t steps = origin.progress.backwards;
    if (origin.what == trace::Origin::kState && origin.after_model && steps >= after && steps < before)
      loads.push_back(&origin);
  }
  return loads;
}

std::vector<int> blame(const Scene& scene, const Comparison* equal, const Comparison& parted,
                       const std::vector<int>& loaders) {
  const auto classes = equal_replicas(parted);
  if (auto ranks = minority(classes, parted.size()); !ranks.empty()) return ranks;
  if (!loaders.empty() && loaders.size() < parted.size()) return loaders;
  // Before the first update, the ranks that changed are the ones at fault.
  if (equal == nullptr || any(parted).backwards != 1 || !scene.complete()) return {};
  std::vector<int> changed;
  for (const auto& [rank, digest] : parted) {
    if (digest->parameters != any(*equal).parameters) changed.push_back(rank);
  }
  return changed.size() < parted.size() ? changed : std::vector<int>();
}

Finding explain(const Scene& scene, const Replicas& replicas, const std::vector<Comparison>& history,
                std::size_t first) {
  const Comparison& parted = history[first];
  const Comparison* equal = first > 0 ? &history[first - 1] : nullptr;
  const std::uint32_t step = any(parted).backwards, equal_step = equal != nullptr ? any(*equal).backwards : 0;
  const auto& names = replicas.at(parted.begin()->first)->parameters;
  const auto differing = differing_parameters(parted);
  ReplicaHistory picture{static_cast<int>(names.size()), names[differing.front()]};
  for (const Comparison& comparison : history) {
    picture.points.push_back({any(comparison).backwards, static_cast<int>(differing_parameters(comparison).size())});
  }

  Finding finding{Kind::kReplicaDivergence};
  finding.message = fmt::format(
      "the replicas differ in {}{}, first seen {}", picture.first_parameter,
      differing.size() > 1 ? fmt::format(" and {} more of {} parameters", differing.size() - 1, names.size()) : "",
      step == 0 ? "as the wrapper was built" : fmt::format("at step {}", step));
  if (equal != nullptr) {
    finding.notes.push_back(equal_step == 0 ? "they were equal when the wrapper was built"
                                            : fmt::format("they were equal at step {}", equal_step));
  }
  std::vector<int> loaders;
  for (const auto& [rank, digest] : parted) {
    const auto loads = loads_between(scene[rank], equal_step == 0 ? 0 : equal_step - 1, step);
    if (!loads.empty()) loaders.push_back(rank);
    for (const trace::Origin* load : loads)
      locate(finding, scene, rank, load->site, "loaded a state after the wrapper was built");
  }
  finding.ranks = blame(scene, equal, parted, loaders);

  const bool bypassed =
      std::ranges::all_of(parted, [&](const auto& it) { return scene[it.first].progress.forwards == 0; });
  if (bypassed) finding.notes.emplace_back("no forward went through the wrapper, so no gradient was averaged");
  finding.help = bypassed                  ? "call the DDP wrapper itself to train, not its .module"
                 : any(parted).local_steps ? "run the last backward before each optimizer step outside no_sync"
                 : !loaders.empty()
                     ? "load the same state on every rank, or load it before wrapping the model"
                     : "give every rank the same update: the same learning rate, optimizer state and gradient handling";
  for (const auto& [rank, digest] : parted) {
    if (const trace::Span* update = scene[rank].last_span(trace::SpanKind::kOptimizer); update != nullptr && step > 1) {
      locate(finding, scene, rank, update->site, "stepped the optimizer");
    }
    if (step != 0) locate(finding, scene, rank, digest->site, "ran the backward");
    locate_model(finding, scene, rank, *replicas.at(rank));
    for (const trace::Origin& origin : scene[rank].origins) {
      if (origin.what == trace::Origin::kOptimizer) locate(finding, scene, rank, origin.site, "built the optimizer");
    }
  }
  finding.picture = std::move(picture);
  return finding;
}

}  // namespace

std::optional<Finding> check_replica_divergence(const Scene& scene) {
  for (const Replicas& replicas : scene.models()) {
    auto history = comparisons(scene, replicas);
    // Replicas that become equal again were apart by design.
    if (history.empty() || differing_parameters(history.back()).empty()) continue;
    // After training, one rank may load its best weights to test them.
    std::erase_if(history, [](const Comparison& it) { return any(it).closing; });
    std::size_t first = history.size();
    while (first > 0 && !differing_parameters(history[first - 1]).empty()) --first;
    if (first == history.size() || any(history.back()).backwards == 0) continue;

    if (any(history.back()).local_steps) {
      if (!scene.over() || averages_by_hand(scene[replicas.begin()->first])) continue;
    } else if (!scene.over() && history.size() - first < 3) {
      continue;
    }
    return explain(scene, replicas, history, first);
  }
  return std::nullopt;
}

}  // namespace ranksan::checks
