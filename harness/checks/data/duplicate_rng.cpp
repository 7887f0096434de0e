#include <fmt/format.h>

#include <ranges>
#include <set>

#include "harness/checks/data/identical.hpp"
#include "harness/trace/format/draws.hpp"
#include "harness/trace/format/hash.hpp"

namespace ranksan::checks {
namespace {

// Building a model, or an evaluation between two steps, can draw on both sides of one backward, but not of two.
constexpr std::size_t kLeastSteps = 3;
// The probe records a number that grows as the logarithm of the steps. A damaged trace may have more.
constexpr std::size_t kMostKept = 1 << 14;
constexpr const char* kHelp = "once the model is built, seed each rank with the seed plus its data-parallel rank";
constexpr const char* kRestoreHelp = "save and restore each rank's own generator state";

struct Log {
  bool watched = false;
  std::map<std::uint32_t, std::vector<trace::Draw>> draws;  ///< By step.
  std::vector<trace::Augmented> augmented;
  std::map<std::uint32_t, std::uint64_t> batches;  ///< By step: a hash of all that entered its forwards.
  std::uint64_t first_forward_draws = 0;
};

// Stochastic depth and hand-written dropout draw as noise does, and only their names tell.
bool is_dropout(const trace::Stack& stack) {
  return !stack.empty() && (stack.front().function.find("drop") != std::string::npos ||
                            stack.front().function.find("stochastic_depth") != std::string::npos);
}

/// Ranks that have a group of their own, or split sequences, may be working on parts of the same samples.
bool must_agree(const World& world, const Replicas& replicas, const std::vector<int>& ranks) {
  const auto is_theirs = [&](const SharedGroup& group) { return group.ranks.items() == ranks; };
  if (ranks.size() < replicas.size() && std::ranges::any_of(world.groups(), is_theirs)) return true;
  const std::set<int> peers = sequence_peers(world, ranks.front());
  return std::ranges::any_of(ranks | std::views::drop(1), [&](int rank) { return peers.contains(rank); });
}

void locate_seeding(Finding& finding, const World& world, int rank, const trace::Seeding& seeding) {
  if (seeding.site == 0) return;
  locate(finding, world, rank, seeding.site, {seeding.restored ? "restored the generator" : "seeded the generator"});
  if (seeding.restored) finding.help = kRestoreHelp;
}

class DuplicateRng : public Check {
 public:
  void take(const trace::Job&, const Process& process, const trace::Fact& fact) override {
    Log& log = logs_[process];
    log.watched |= trace::detail_of<trace::DrawsWatched>(fact) != nullptr;
    if (const auto* step = trace::detail_of<trace::Draws>(fact); step != nullptr && log.draws.size() < kMostKept)
      log.draws[step->step] = step->draws;
    if (const auto* pass = trace::detail_of<trace::Augmented>(fact);
        pass != nullptr && log.augmented.size() < kMostKept)
      log.augmented.push_back(*pass);
    if (const auto* batch = std::get_if<trace::Samples>(&fact); batch != nullptr && log.batches.size() < kMostKept) {
      if (log.batches.empty()) log.first_forward_draws = batch->draws;
      log.batches[batch->progress.backwards + 1] +=
          trace::hash_bytes(batch->rows.data(), batch->rows.size() * sizeof(std::uint64_t));
    }
  }

  std::vector<Finding> findings(const Evidence& evidence) const override {
    for (const Replicas& replicas : evidence.world.models()) {
      if (!applies_to(replicas)) continue;
      if (auto finding = find_in_steps(evidence.world, replicas)) return {std::move(*finding)};
      if (auto finding = find_in_datasets(evidence.world, replicas)) return {std::move(*finding)};
    }
    return {};
  }

  Coverage coverage(const World& world, Measures& measures) const override {
    const auto replicas = std::ranges::find_if(world.models(), applies_to);
    if (!world.has_trained() || replicas == world.models().end())
      return not_applicable("no ranks trained data-parallel");
    const Log& first = logs_[world[replicas->begin()->first]];
    if (!first.watched) return not_applicable("these traces do not record it");
    std::int64_t& count = measures["draws_compared"] = std::ssize(first.augmented);
    for (const auto& [step, draws] : first.draws) count += std::ssize(draws);
    const bool one_seed = first.first_forward_draws != 0 &&
                          first.first_forward_draws == logs_[world[replicas->rbegin()->first]].first_forward_draws;
    return checked(fmt::format("draws for samples: {}{}", count,
                               one_seed ? "; the ranks' forwards share one seed, as for dropout" : ""));
  }

 private:
  static bool applies_to(const Replicas& replicas) {
    return replicas.size() > 1 && replicas.begin()->second->data_parallel;
  }

  /// By their last step in common up to this one. Equal samples are another kind's finding.
  bool have_other_samples(const World& world, const std::vector<int>& ranks, std::uint32_t step) const {
    const auto& [own, theirs] = std::tie(logs_[world[ranks.front()]].batches, logs_[world[ranks.back()]].batches);
    for (auto it = std::make_reverse_iterator(own.upper_bound(step)); it != own.rend(); ++it) {
      if (const auto other = theirs.find(it->first); other != theirs.end()) return other->second != it->second;
    }
    return false;
  }

  std::optional<Finding> find_in_steps(const World& world, const Replicas& replicas) const {
    std::map<std::tuple<std::uint32_t, trace::SiteId, std::uint64_t>, std::vector<int>> sharers;
    for (const auto& [rank, model] : replicas) {
      for (const auto& [step, draws] : logs_[world[rank]].draws) {
        for (const trace::Draw& draw : draws) sharers[{step, draw.site, draw.state}].push_back(rank);
      }
    }
    // Numbers that are the same in every step are a constant of the job's.
    struct Run {
      std::uint32_t last_step = 0;
      std::set<std::uint64_t> states;
    };
    std::map<std::pair<trace::SiteId, std::vector<int>>, Run> runs;
    for (const auto& [key, ranks] : sharers) {
      const auto& [step, site, state] = key;
      if (ranks.size() < 2 || is_dropout(world.job().stack(site))) continue;
      Run& run = runs[{site, ranks}];
      if (std::exchange(run.last_step, step) + 1 != step) run.states.clear();
      if (run.states.insert(state).second && run.states.size() == kLeastSteps &&
          have_other_samples(world, ranks, step) && !must_agree(world, replicas, ranks)) {
        return explain(world, ranks, step);
      }
    }
    return std::nullopt;
  }

  Finding explain(const World& world, const std::vector<int>& ranks, std::uint32_t step) const {
    Finding finding{&kDuplicateRng,
                    fmt::format("{} draw the same random numbers for different samples", describe_ranks(ranks)), kHelp};
    finding.notes.push_back(fmt::format("first seen in step {}", step + 1 - kLeastSteps));
    const auto& others = logs_[world[ranks.back()]].draws.at(step);
    for (const trace::Draw& draw : logs_[world[ranks.front()]].draws.at(step)) {
      if (std::ranges::count(others, draw.state, &trace::Draw::state) == 0 || is_dropout(world.job().stack(draw.site)))
        continue;
      for (const int rank : ranks) {
        locate_seeding(finding, world, rank, draw.seeding);
        locate(finding, world, rank, draw.site, {"drew {operation}", draw.what});
      }
    }
    return finding;
  }

  std::optional<Finding> find_in_datasets(const World& world, const Replicas& replicas) const {
    std::map<std::pair<std::string, std::uint64_t>, std::map<int, const trace::Augmented*>> sharers;
    for (const auto& [rank, model] : replicas) {
      for (const trace::Augmented& it : logs_[world[rank]].augmented) {
        if (std::ranges::count(world[rank].trained, it.pass, &trace::PassTrained::pass) > 0)
          sharers[{it.generator, it.states}].try_emplace(rank, &it);
      }
    }
    for (const auto& [key, passes] : sharers) {
      const auto keys = passes | std::views::keys;
      const std::vector<int> ranks(keys.begin(), keys.end());
      if (ranks.size() < 2 || !have_other_samples(world, ranks, UINT32_MAX) || must_agree(world, replicas, ranks))
        continue;
      Finding finding{&kDuplicateRng,
                      fmt::format("the datasets of {} draw the same random numbers for different samples, from {}",
                                  describe_ranks(ranks), key.first),
                      kHelp};
      if (passes.begin()->second->in_worker)
        finding.notes.emplace_back("a loader seeds its workers from PyTorch's generator, unless it is given its own");
      for (const auto& [rank, it] : passes) {
        locate_seeding(finding, world, rank, it->seeding);
        locate_loader(finding, world, rank, it->pass);
        if (const auto pass = world[rank].passes.find(it->pass); pass != world[rank].passes.end())
          locate(finding, world, rank, pass->second.site, {"began an epoch"});
      }
      return finding;
    }
    return std::nullopt;
  }

  PerProcess<Log> logs_;
};

}  // namespace

const Kind kDuplicateRng{
    .name = "duplicate-rng",
    .severity = Severity::kWarning,
    .meaning = "Data-parallel ranks draw the same random numbers for different samples.",
    .explanation =
        "With one seed, every rank adds the same noise, picks the same time steps or crops in the same way. A batch\n"
        "on N ranks then has the variety of one rank's, and more GPUs buy less than they should. It also happens when\n"
        "every rank restores rank 0's generator from a checkpoint.\n\n"
        "One seed is right for building the model, for shuffling, and for tensor-parallel peers. Dropout under one\n"
        "seed is in nearly every script and does little harm, so the report only notes it under this check.",
    .help = "Once the model is built, seed each rank with the seed plus its data-parallel rank.",
    .measures = {"draws_compared"}};

std::unique_ptr<Check> make_duplicate_rng_check() { return std::make_unique<DuplicateRng>(); }

}  // namespace ranksan::checks
