#include "harness/checks/data/samples.hpp"

#include <unordered_set>

#include "harness/trace/format/hash.hpp"

namespace ranksan::checks {
namespace {

/// The passes trained on so far, and the backwards since the last of them began. After a join, the ranks' counts of
/// backwards differ, and these do not.
std::pair<std::size_t, std::uint32_t> place_of(const Process& process, std::uint32_t backward) {
  const auto next = std::ranges::upper_bound(process.trained, backward, {},
                                             [](const trace::PassTrained& it) { return it.progress.backwards; });
  const std::size_t epoch = next - process.trained.begin();
  return {epoch, epoch == 0 ? backward : backward - std::prev(next)->progress.backwards};
}

/// Whose passes number the rank's epochs. One rank may read for all, as under Accelerate with an iterable dataset.
const Process& counter_of_epochs(const Process& own, const Process& with_most) {
  // One that is merely behind lacks a pass at most, since the ranks train in step.
  return own.trained.empty() || own.trained.size() + 1 < with_most.trained.size() ? with_most : own;
}

/// A custom loader does not say where its epochs end. One does where a step brings nothing new, and may have wherever
/// steps are missing.
class WindowSplitter {
 public:
  void add(const StepBatches& step, bool follows) {
    const bool repeats = std::ranges::all_of(step, [&](const auto& entry) {
      return std::ranges::all_of(entry.second.rows(), [&](std::uint64_t row) { return seen_.contains(row); });
    });
    if (repeats || !follows || windows.empty()) {
      seen_.clear();
      windows.emplace_back();
    }
    windows.back().push_back(step);
    for (const auto& [rank, batch] : step) seen_.insert(batch.rows().begin(), batch.rows().end());
  }

  std::vector<Window> windows;

 private:
  std::unordered_set<std::uint64_t> seen_;
};

/// The steps of each line that runs a good part of the forwards, if there are several. A GAN's critic gets its real and
/// its made-up samples from two.
std::vector<Epochs> split_by_site(const Epochs& stream) {
  constexpr std::size_t kMostSites = 8;
  std::map<trace::SiteId, std::size_t> counts;
  std::size_t steps = 0;
  for (const Epoch& epoch : stream) {
    steps += epoch.size();
    for (const auto& [number, step] : epoch) ++counts[step.begin()->second.samples->site];
  }
  std::vector<Epochs> parts;
  for (const auto& [site, count] : counts) {
    if (count == steps || count * kMostSites < steps) continue;
    for (Epoch& epoch : parts.emplace_back(stream))
      std::erase_if(epoch, [&, own = site](const auto& it) { return it.second.begin()->second.samples->site != own; });
  }
  return parts;
}

}  // namespace

const trace::Pass* pass_of(const Process& process, const trace::Samples& samples) {
  const auto found = process.passes.find(samples.progress.pass);
  return found == process.passes.end() ? nullptr : &found->second;
}

void SampleLog::take(const trace::Job& job, const Process& process, const trace::Fact& fact) {
  if (const auto* digest = std::get_if<trace::Digest>(&fact); digest != nullptr && !digest->gradients) {
    Log& log = logs_[process];
    const auto [first, is_first] = log.first_digests.try_emplace(digest->model, digest->parameters);
    if (!is_first) log.weights_changed = log.weights_changed == true || first->second != digest->parameters;
  }
  const auto* samples = std::get_if<trace::Samples>(&fact);
  if (samples == nullptr) return;
  Log& log = logs_[process];
  log.any_stepped |= !samples->unstepped;
  std::vector<trace::Samples>& step = log.steps[samples->progress.backwards];
  std::erase_if(step, [&](const trace::Samples& it) {
    return it.model == samples->model && it.later_forwards == samples->later_forwards;
  });
  step.push_back(*samples);

  // A large world has many rows in a few steps, and keeps only its first and its latest ones.
  const std::size_t window = job.window(process);
  if (window >= Process::kWindow) return;
  constexpr std::size_t kLeastFirst = 2, kLeastLatest = 4;  // As many as it takes to find identical batches.
  const std::size_t share = window / std::max<std::size_t>(samples->rows.size(), 1);
  const std::size_t first = std::max(share, kLeastFirst);
  if (log.steps.size() > first + std::max(share, kLeastLatest))
    log.steps.erase(std::next(log.steps.begin(), static_cast<std::ptrdiff_t>(first)));
}

// An optimizer that is compiled, or an update by hand, is not seen to step.
bool SampleLog::never_updates(const Process& process) const {
  const Log& log = logs_[process];
  if (log.any_stepped || log.steps.empty()) return false;
  const auto is_optimizer = [](const trace::Origin& it) { return it.what == trace::Origin::kOptimizer; };
  return !log.weights_changed.value_or(std::ranges::any_of(process.origins, is_optimizer));
}

std::vector<Epochs> SampleLog::training_samples(const World& world, const Replicas& replicas) const {
  // By whether they are losses, by the forward and by the epoch.
  std::map<std::pair<bool, int>, std::map<std::size_t, Epoch>> found;
  std::map<int, std::size_t> counts;
  const auto passes = [&](const auto& it) { return world[it.first].trained.size(); };
  const Process& with_most = world[std::ranges::max_element(replicas, {}, passes)->first];
  for (const auto& [rank, model] : replicas) {
    const Log& log = logs_[world[rank]];
    if (never_updates(world[rank])) continue;
    for (const auto& [backwards, forwards] : log.steps) {
      if (backwards >= world[rank].progress.backwards) break;
      const auto [epoch, step] = place_of(counter_of_epochs(world[rank], with_most), backwards + 1);
      std::uint64_t all_inputs = 0;
      for (const trace::Samples& it : forwards)
        all_inputs += trace::hash_bytes(it.rows.data(), it.rows.size() * sizeof(std::uint64_t));
      for (const trace::Samples& it : forwards) {
        if (it.model != model->id || (it.unstepped && log.any_stepped)) continue;
        found[{it.from_loss, it.later_forwards}][epoch][step][rank] = {&it, all_inputs};
        counts[it.later_forwards] += it.from_loss ? 0 : 1;
      }
    }
  }
  std::vector<Epochs> streams;
  for (auto& [key, epochs] : found) {
    // A forward that most steps lack may be an evaluation.
    const auto [from_loss, later_forwards] = key;
    if (!streams.empty() && (from_loss || 2 * counts[later_forwards] < counts[0])) continue;
    for (auto& stream = streams.emplace_back(); auto& [number, epoch] : epochs) stream.push_back(std::move(epoch));
  }
  if (!streams.empty()) std::ranges::move(split_by_site(streams.front()), std::back_inserter(streams));
  return streams;
}

std::vector<Window> windows_of(const World& world, const Epochs& epochs, std::size_t ranks) {
  WindowSplitter splitter;
  for (const Epoch& epoch : epochs) {
    std::optional<std::pair<std::uint32_t, std::uint32_t>> previous;  // Its pass and its number.
    for (const auto& [number, step] : epoch) {
      if (step.size() < ranks) continue;
      const auto& [rank, batch] = *step.begin();
      const std::uint32_t id = batch.samples->progress.pass;
      const trace::Pass* pass = pass_of(world[rank], *batch.samples);
      const bool one_epoch = pass != nullptr && pass->length > 0 && !pass->custom;
      splitter.add(step, previous && previous->first == id && (one_epoch || previous->second + 1 == number));
      previous = {id, number};
    }
  }
  return std::move(splitter.windows);
}

std::vector<Window> windows_of_workers(const World& world, const Epochs& epochs, int rank) {
  WindowSplitter splitter;
  for (const Epoch& epoch : epochs) {
    // The workers give their batches in turn, so a round has one of each.
    std::map<std::pair<std::uint32_t, std::uint32_t>, StepBatches> rounds;
    for (const auto& [number, step] : epoch) {
      const auto own = step.find(rank);
      const trace::Pass* pass = own != step.end() ? pass_of(world[rank], *own->second.samples) : nullptr;
      if (pass == nullptr || pass->streams < 2) continue;
      const std::uint32_t fetch = own->second.samples->progress.batches - 1;
      rounds[{pass->id, fetch / pass->streams}].try_emplace(static_cast<int>(fetch % pass->streams), own->second);
    }
    std::pair<std::uint32_t, std::uint32_t> next;
    for (const auto& [key, round] : rounds) {
      if (std::ssize(round) < world[rank].passes.at(key.first).streams) continue;
      splitter.add(round, key == next);
      next = {key.first, key.second + 1};
    }
  }
  return std::move(splitter.windows);
}

}  // namespace ranksan::checks
