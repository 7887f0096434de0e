#include <fmt/format.h>

#include <unordered_map>

#include "harness/checks/data/datasets.hpp"
#include "harness/checks/data/identical.hpp"
#include "harness/checks/data/overlap.hpp"

namespace ranksan::checks {
namespace {

constexpr const char* kSameSeed =
    "give the sampler the same seed and epoch on every rank: it splits one permutation between them";
constexpr const char* kShardLoader =
    "shard the loader by rank, with a distributed sampler built after the process group";

/// What the samplers of a step were told.
struct Samplers {
  std::map<int, const trace::Pass*> passes;
  bool distributed = true;
  bool any_loader = false;
  bool shuffle = false;
  std::set<std::pair<std::int64_t, std::int64_t>> seeds;
  std::set<int> shards;

  Samplers(const World& world, const StepBatches& step) {
    for (const auto& [rank, batch] : step) {
      const trace::Pass* pass = passes[rank] = pass_of(world[rank], *batch.samples);
      any_loader = any_loader || pass != nullptr;
      distributed = distributed && pass != nullptr && pass->shards > 0;
      if (!distributed) continue;
      shuffle = shuffle || pass->shuffles;
      seeds.emplace(pass->seed, pass->epoch);
      shards.insert(pass->shard);
    }
  }
  bool seeds_differ() const { return distributed && shuffle && seeds.size() > 1; }
  const char* help() const {
    return seeds_differ()                                 ? kSameSeed
           : distributed && shards.size() < passes.size() ? "give each rank's sampler its own data-parallel rank"
           : any_loader                                   ? kShardLoader
                        : "draw each rank's batches from its own shard, or seed its generator with the rank";
  }
};

/// A sampler for repeated augmentation gives one sample to neighbouring ranks, where the model makes something else of
/// it with each rank's own random numbers. It still draws only one rank's share of the dataset's length.
bool repeats_for_augmentation(const World& world, const std::vector<Window>& windows) {
  const auto& [rank, batch] = *windows.front().front().begin();
  const trace::Pass* pass = pass_of(world[rank], *batch.samples);
  if (pass == nullptr || !pass->custom || pass->length == 0) return false;
  const auto end = world[rank].exhausted.find(pass->id);
  if (end != world[rank].exhausted.end() && (end->second.batches + 1) * std::ssize(batch.rows()) > pass->length)
    return false;
  return std::ranges::any_of(windows.front(), [](const StepBatches& step) {
    return step.begin()->second.samples->draws != step.rbegin()->second.samples->draws;
  });
}

void locate_batch(Finding& finding, const World& world, const Replicas& replicas, int rank, const RankBatch& batch) {
  locate_loader(finding, world, rank, batch.samples->progress.pass);
  locate(finding, world, rank, batch.samples->site,
         {batch.samples->from_loss ? "ran the backward" : "passed the batch to the model"});
  locate_model(finding, world, rank, *replicas.at(rank));
}

/// Completes a finding with the step at which it shows.
Finding at_step(Finding finding, const World& world, const Replicas& replicas, const StepBatches& step,
                bool from_start) {
  finding.help = Samplers(world, step).help();
  const trace::Samples& first = *step.begin()->second.samples;
  if (first.from_loss) finding.notes.emplace_back("no batch could be read, so this is judged by the ranks' losses");
  if (!from_start) {
    finding.notes.push_back(fmt::format("it was first seen at step {}", first.progress.backwards + 1));
    for (const auto& [rank, batch] : step) {
      const auto loads = loads_between(world[rank], 1, batch.samples->progress.backwards + 1);
      if (loads.empty()) continue;
      locate(finding, world, rank, loads.back()->site, {"loaded a state"});
      finding.help = "save and restore each rank's own place in the data, under a key of its own";
    }
  }
  for (const auto& [rank, batch] : step) locate_batch(finding, world, replicas, rank, batch);
  return finding;
}

Finding explain(const Identical& identical, std::size_t ranks) {
  Finding finding{&kDuplicateShards, fmt::format("{} train on identical batches", describe_ranks(identical.ranks))};
  if (2 * identical.ranks.size() < ranks) finding.ranks = identical.ranks;
  finding.picture = draw_overlap({&identical.steps, 1});
  return finding;
}

/// The share of one's rows that the other has too, and the two.
std::tuple<double, int, int> worst_pair(const ShardOverlap& picture) {
  std::tuple<double, int, int> worst{};
  for (std::size_t a = 0; a < picture.ranks.size(); ++a) {
    for (std::size_t b = a + 1; b < picture.ranks.size(); ++b)
      worst = std::max(worst, {picture.share[a][b], picture.ranks[a], picture.ranks[b]});
  }
  return worst;
}

Finding explain(std::span<const Window> overlap) {
  const ShardOverlap picture = draw_overlap(overlap);
  const auto [share, a, b] = worst_pair(picture);
  return {
      .kind = &kDuplicateShards,
      .message = fmt::format("the shards overlap: {:.0f}% of rank {}'s samples were also on rank {} in the same epoch",
                             100 * share, a, b),
      .picture = picture};
}

Finding explain(const World& world, const ShardFault& fault) {
  using enum ShardFault::Cause;
  const auto [reason, help] =
      fault.cause == kRecordsInOtherOrder
          ? std::pair("the ranks' datasets hold the same records in different orders",
                      "list the records in one order on every rank, and leave the shuffling to the sampler")
      : fault.cause == kSeedsDiffer ? std::pair("the ranks' samplers shuffle with different seeds or epochs", kSameSeed)
                                    : std::pair("every rank went through the whole dataset", kShardLoader);
  Finding finding{&kDuplicateShards, fmt::format("the shards overlap: {}", reason), help};
  if (fault.epoch > 1) finding.notes.push_back(fmt::format("it was first seen in epoch {}", fault.epoch));
  for (const auto& [rank, pass] : fault.passes) {
    locate_loader(finding, world, rank, pass->id);
    locate(finding, world, rank, pass->site, {"began an epoch"});
  }
  return finding;
}

std::optional<Finding> find_repeating_workers(const World& world, const Replicas& replicas, const Epochs& epochs) {
  Finding finding{&kDuplicateShards};
  for (const auto& [rank, model] : replicas) {
    const auto windows = windows_of_workers(world, epochs, rank);
    const auto overlap = find_overlap(windows, {});
    if (overlap.empty()) continue;
    if (finding.ranks.empty()) {
      const auto [share, a, b] = worst_pair(draw_overlap(overlap));
      finding.message =
          fmt::format("a loader's workers repeat each other: {:.0f}% of worker {}'s samples also came from worker {}",
                      100 * share, a, b);
    }
    finding.ranks.push_back(rank);
    locate_batch(finding, world, replicas, rank, overlap.front().front().begin()->second);
  }
  if (finding.ranks.empty()) return std::nullopt;
  if (finding.ranks.size() == replicas.size() || !world.over()) finding.ranks.clear();
  finding.help = "split the iterable dataset by worker as well as by rank, with torch.utils.data.get_worker_info()";
  return finding;
}

/// By rank, those whose batches trained.
std::map<int, std::set<std::uint32_t>> loaders_of(const World& world, const Epochs& epochs) {
  std::map<int, std::set<std::uint32_t>> loaders;
  for (const Epoch& epoch : epochs) {
    for (const auto& [number, step] : epoch) {
      for (const auto& [rank, batch] : step) {
        if (const trace::Pass* pass = pass_of(world[rank], *batch.samples)) loaders[rank].insert(pass->loader);
      }
    }
  }
  return loaders;
}

void measure_samples(const Epochs& epochs, Measures& measures) {
  constexpr int kSeveral = -1;
  for (const Epoch& epoch : epochs) {
    std::unordered_map<std::uint64_t, int> holders;
    for (const auto& [number, step] : epoch) {
      for (const auto& [rank, batch] : step) {
        measures["samples"] += std::ssize(batch.rows());
        for (const std::uint64_t row : batch.rows()) {
          if (int& holder = holders.try_emplace(row, rank).first->second; holder != rank) holder = kSeveral;
        }
      }
    }
    keep_most(measures, "epochs", std::ssize(epochs));
    keep_most(measures, "shared_samples",
              std::ranges::count_if(holders, [](const auto& it) { return it.second == kSeveral; }));
    keep_fewest(measures, "fewest_distinct_samples", std::ssize(holders));
  }
}

class DuplicateShards : public Check {
 public:
  void take(const trace::Job& job, const Process& process, const trace::Fact& fact) override {
    samples_.take(job, process, fact);
    datasets_.take(process, fact);
  }

  std::vector<Finding> findings(const Evidence& evidence) const override {
    const World& world = evidence.world;
    std::vector<std::vector<Epochs>> by_model;
    for (const Replicas& replicas : world.models()) by_model.push_back(samples_.training_samples(world, replicas));
    const bool noise = shares_only_noise(by_model);
    for (std::size_t index = 0; const Replicas& replicas : world.models()) {
      for (const Epochs& stream : by_model[index++]) {
        if (auto finding = find_in(world, replicas, stream, noise)) return {std::move(*finding)};
      }
    }
    return {};
  }

  Coverage coverage(const World& world, Measures& measures) const override {
    bool applies = false, compared = false;
    std::int64_t losses = 0;
    for (const Replicas& replicas : world.models()) {
      const auto& [rank, model] = *replicas.begin();
      applies |= model->data_parallel && model->peers.size() > 1 && !samples_.never_updates(world[rank]);
      const auto streams = samples_.training_samples(world, replicas);
      if (streams.empty()) continue;
      const auto windows = windows_of(world, streams.front(), std::max<std::size_t>(replicas.size(), 2));
      if (!windows.empty() && windows.front().front().begin()->second.samples->from_loss) {
        for (const Window& window : windows) losses += std::ssize(window);
        continue;
      }
      compared |= !windows.empty();
      measure_samples(streams.front(), measures);
    }
    if (compared) return checked(fmt::format("samples fingerprinted: {}", measures["samples"]));
    if (losses > 0)
      return checked(fmt::format("only for identical batches, since none could be read; losses compared: {}", losses));
    return unchecked_training(world, applies, "no batch that trained could be read on all data-parallel ranks",
                              "no ranks trained data-parallel");
  }

 private:
  std::optional<Finding> find_in(const World& world, const Replicas& replicas, const Epochs& epochs, bool noise) const {
    if (auto finding = find_between_ranks(world, replicas, epochs, noise)) return finding;
    const auto loaders = loaders_of(world, epochs);
    if (const auto fault = loaders.size() > 1 ? datasets_.find_fault(world, loaders) : std::nullopt)
      return explain(world, *fault);
    return find_repeating_workers(world, replicas, epochs);
  }

  std::optional<Finding> find_between_ranks(const World& world, const Replicas& replicas, const Epochs& epochs,
                                            bool noise) const {
    const auto windows = windows_of(world, epochs, std::max<std::size_t>(replicas.size(), 2));
    if (windows.empty()) return std::nullopt;
    const Samplers samplers(world, windows.front().front());
    // These deal out distinct indices in turn, so equal rows are neighbours in the dataset.
    if (samplers.distributed && !samplers.shuffle && samplers.shards.size() == replicas.size()) return std::nullopt;

    const bool repeats = noise || repeats_for_augmentation(world, windows);
    Identical identical = find_identical(world, windows);
    if (!identical.ranks.empty() && !repeats)
      return at_step(explain(identical, replicas.size()), world, replicas, identical.steps.front(),
                     identical.from_start);
    if (datasets_.share_no_record(world, samplers.passes)) return std::nullopt;
    const auto overlap =
        find_overlap(windows, {samplers.seeds_differ() ? 0 : kLeastShare, std::move(identical.rightly_share), repeats});
    if (overlap.empty()) return std::nullopt;
    return at_step(explain(overlap), world, replicas, overlap.front().front(), overlap.data() == windows.data());
  }

  SampleLog samples_;
  DatasetLog datasets_;
};

}  // namespace

const Kind kDuplicateShards{
    .name = "duplicate-shards",
    .severity = Severity::kError,
    .meaning = "Data-parallel ranks train on the same samples, beyond a sampler's padding.",
    .explanation =
        "Ranks that see the same batch compute the same gradient, so more GPUs buy nothing. Shards that overlap in\n"
        "part also leave some samples out of each epoch.",
    .help =
        "Use a distributed sampler with one seed for all ranks. Where batches are drawn at random, seed the\n"
        "generator with the rank.",
    .measures = {"epochs", "samples", "shared_samples", "fewest_distinct_samples"}};

std::unique_ptr<Check> make_duplicate_shards_check() { return std::make_unique<DuplicateShards>(); }

}  // namespace ranksan::checks
