#include "harness/checks/data/identical.hpp"

#include <cmath>
#include <span>

#include "harness/trace/format/hash.hpp"

namespace ranksan::checks {
namespace {

// Even with only two distinct rows, so many are alike by chance once in 2^16 times. Later in a run there are up to 2^12
// tries, and a sampler pads one step with other ranks' samples.
constexpr std::size_t kFirstRows = 16, kFirstSteps = 2, kLaterRows = 32, kLaterSteps = 3;
// The share of rows that differ from the one before. Half way between shuffled data, and data in runs of two.
constexpr double kLeastChanges = 0.75;
// A float32 sum in another order differs by some tens of its last digit, 1e-7.
constexpr double kRounding = 1e-5;
// Bounds the time for a large world in which every rank does other work on one batch.
constexpr std::size_t kMostParts = 16;

using Steps = std::span<const StepBatches* const>;

std::map<int, std::uint64_t> keys_of(Steps steps) {
  std::map<int, std::uint64_t> keys;
  for (const StepBatches* step : steps) {
    for (const auto& [rank, batch] : *step)
      keys[rank] = trace::hash_bytes(batch.rows().data(), batch.rows().size() * sizeof(std::uint64_t), keys[rank]);
  }
  return keys;
}

/// The fewest steps up to `last` that have enough rows. Empty if there are none.
Steps enough_steps(Steps steps, std::size_t last) {
  std::size_t rows = 0;
  for (std::size_t count = 1; count <= last + 1; ++count) {
    rows += steps[last + 1 - count]->begin()->second.rows().size();
    const bool from_start = count == last + 1;
    if (rows >= (from_start ? kFirstRows : kLaterRows) && count >= (from_start ? kFirstSteps : kLaterSteps))
      return steps.subspan(last + 1 - count, count);
  }
  return {};
}

// An input that never changes is not data, and sorted data with long runs looks alike on every rank.
bool is_telling(Steps steps, int rank) {
  std::vector<std::uint64_t> stream;
  std::set<std::vector<std::uint64_t>> batches;
  for (const StepBatches* step : steps) {
    const auto& rows = step->at(rank).rows();
    stream.insert(stream.end(), rows.begin(), rows.end());
    batches.insert(rows);
  }
  const std::size_t rows = stream.size(), runs = std::ranges::unique(stream).begin() - stream.begin();
  return batches.size() >= std::min(steps.size(), kLaterSteps) &&
         static_cast<double>(runs) >= kLeastChanges * static_cast<double>(rows);
}

/// Above zero if equal inputs and equal random numbers mostly gave the ranks different losses, as with each rank's own
/// labels or its own part of a sequence. Below zero if they mostly gave equal ones.
int compare_losses(Steps steps, int a, int b) {
  int balance = 0;
  for (const StepBatches* step : steps) {
    const RankBatch &own = step->at(a), &theirs = step->at(b);
    if (own.all_inputs != theirs.all_inputs || own.samples->draws != theirs.samples->draws ||
        own.samples->loss.empty() || theirs.samples->loss.empty()) {
      continue;
    }
    const double x = own.samples->loss.front(), y = theirs.samples->loss.front();
    balance += std::abs(x - y) > kRounding * std::abs(x) ? 1 : -1;
  }
  return balance;
}

/// Whether the rank adds up or gathers numbers with the other between a forward and its backward. Without that, the
/// parts of a sequence cannot come to one loss.
bool joins_results(const World& world, int rank, int other) {
  std::map<std::uint32_t, std::uint32_t> forwards;  // By the count of backwards, as the last of them began.
  return std::ranges::any_of(world[rank].collectives, [&](const Collective& it) {
    const trace::Signature& what = it.signature;
    const bool after_forward =
        it.progress.forwards > forwards.try_emplace(it.progress.backwards, it.progress.forwards).first->second;
    const SharedGroup* group = after_forward && trace::is_floating(what) ? world.group_of(rank, it) : nullptr;
    return group != nullptr && std::ranges::binary_search(group->ranks, other) &&
           (what.op == trace::Op::kAllReduce || (what.op == trace::Op::kAllGather && what.dimensions > 1));
  });
}

/// Splits ranks with equal batches into those that do equal work.
std::vector<std::vector<int>> by_work(const World& world, Steps steps, const std::vector<int>& alike) {
  std::vector<std::vector<int>> parts;
  std::vector<std::set<int>> peers;
  for (const int rank : alike) {
    std::size_t part = 0;
    for (; part < parts.size(); ++part) {
      const int losses = compare_losses(steps, parts[part][0], rank);
      const bool split = peers[part].contains(rank) && (losses == 0 || joins_results(world, rank, parts[part][0]));
      if (losses <= 0 && !split) break;
    }
    if (part == kMostParts) continue;
    if (part == parts.size()) {
      parts.emplace_back();
      peers.push_back(sequence_peers(world, rank));
    }
    parts[part].push_back(rank);
  }
  return parts;
}

/// When a stream ran, in backwards, and whether most of its steps were the same on all ranks.
struct Likeness {
  std::uint32_t first = UINT32_MAX, last = 0;
  int balance = 0;

  explicit Likeness(const Epochs& stream) {
    for (const Epoch& epoch : stream) {
      for (const auto& [number, step] : epoch) {
        if (step.size() < 2) continue;
        const RankBatch& own = step.begin()->second;
        first = std::min(first, own.samples->progress.backwards);
        last = std::max(last, own.samples->progress.backwards);
        balance += std::ranges::all_of(step, [&](const auto& it) { return it.second.rows() == own.rows(); }) ? 1 : -1;
      }
    }
  }
};

}  // namespace

std::set<int> sequence_peers(const World& world, int rank) {
  std::set<int> peers;
  std::map<const SharedGroup*, bool> sends_counts;
  for (const Collective& it : world[rank].collectives) {
    const trace::Signature& what = it.signature;
    if (it.progress.forwards == 0) continue;
    if (trace::is_point_to_point(what.op) && trace::is_floating(what) && it.has(trace::kInBackward))
      peers.insert(what.root);
    const SharedGroup* group = what.op == trace::Op::kAllToAll ? world.group_of(rank, it) : nullptr;
    if (group != nullptr) sends_counts[group] |= !trace::is_floating(what);
  }
  for (const auto& [group, counts] : sends_counts) {
    if (!counts) peers.insert(group->ranks.begin(), group->ranks.end());
  }
  return peers;
}

bool shares_only_noise(const std::vector<std::vector<Epochs>>& by_model) {
  std::vector<Likeness> alike, different;
  for (const auto& streams : by_model) {
    const std::size_t earlier = different.size();
    for (const Epochs& stream : streams) {
      if (const Likeness it(stream); it.balance < 0) different.push_back(it);
    }
    if (!streams.empty() && different.size() == earlier) alike.emplace_back(streams.front());
  }
  return std::ranges::any_of(alike, [&](const Likeness& one) {
    return std::ranges::any_of(different,
                               [&](auto& other) { return one.first < other.last && other.first < one.last; });
  });
}

Identical find_identical(const World& world, const std::vector<Window>& windows) {
  std::vector<const StepBatches*> all;
  for (const Window& window : windows) {
    for (const StepBatches& step : window) all.push_back(&step);
  }
  const Steps steps(all);
  Identical found;
  std::set<std::vector<int>> judged;
  for (std::size_t last = 0; last < steps.size() && found.ranks.empty(); ++last) {
    if (classes_of(keys_of(steps.subspan(last, 1))).front().size() < 2) continue;
    const Steps recent = enough_steps(steps, last);
    if (recent.empty()) continue;
    for (const auto& alike : classes_of(keys_of(recent))) {
      if (alike.size() < 2 || judged.contains(alike) || !is_telling(recent, alike.front())) continue;
      judged.insert(alike);
      const auto parts = by_work(world, steps, alike);
      if (parts.size() > 1) found.rightly_share.insert(alike.begin() + 1, alike.end());
      for (const auto& part : parts) {
        if (part.size() > 1) found.ranks.insert(found.ranks.end(), part.begin(), part.end());
      }
    }
    if (found.ranks.empty()) continue;
    for (const StepBatches* step : recent) found.steps.push_back(*step);
    found.from_start = recent.front() == steps.front();
  }
  std::ranges::sort(found.ranks);
  return found;
}

}  // namespace ranksan::checks
