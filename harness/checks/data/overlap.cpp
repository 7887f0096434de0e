#include "harness/checks/data/overlap.hpp"

#include <cmath>
#include <unordered_map>

#include "harness/trace/format/hash.hpp"

namespace ranksan::checks {
namespace {

// By Chernoff's bound, chance gives such a count once in e^14, or about a million, times.
constexpr double kLogOdds = 14;
// With many rows even a slight excess is beyond chance, as from a dataset in which equal rows lie in runs. Shards
// that overlap give a multiple of the pairs that chance would. The factor is a judgement.
constexpr double kLeastExcess = 3;
// The bits of a mask in draw_overlap.
constexpr std::size_t kMostRanksDrawn = 32;

bool is_in_excess(const Pairs& pairs, std::size_t ranks) {
  return pairs.across > kLeastExcess * static_cast<double>(ranks - 1) * pairs.within;
}

struct Tally {
  Pairs pairs;
  double repeated_rows = 0;
  double rows = 0;

  bool is_suspect(std::size_t ranks, double least_share) const {
    return is_in_excess(pairs, ranks) && repeated_rows >= least_share * rows;
  }
};

/// How often each row has been seen.
class Sightings {
 public:
  /// Returns how often it was seen before: on that rank, and on the others.
  std::pair<int, int> add(std::uint64_t row, int rank) {
    const int own = on_rank_[trace::hash_of(row, rank)]++;
    return {own, on_all_[row]++ - own};
  }

 private:
  std::unordered_map<std::uint64_t, int> on_all_, on_rank_;
};

void for_each_row(const StepBatches& step, const OverlapTest& test, auto use) {
  for (const auto& [rank, batch] : step) {
    if (test.ignored.contains(rank)) continue;
    for (const std::uint64_t row : batch.rows()) use(row, rank);
  }
}

}  // namespace

bool Pairs::are_beyond_chance(std::size_t ranks, std::size_t tries) const {
  if (ranks < 2 || !is_in_excess(*this, ranks)) return false;
  const double chance = static_cast<double>(ranks - 1) / static_cast<double>(ranks), all = across + within;
  const double log_odds =
      across * std::log(across / all / chance) + (within > 0 ? within * std::log(within / all / (1 - chance)) : 0);
  return log_odds >= kLogOdds + std::log(static_cast<double>(tries));
}

std::span<const Window> find_overlap(std::span<const Window> windows, const OverlapTest& test) {
  Tally tally;
  std::size_t first = 0, tries = 1;
  for (std::size_t index = 0; index < windows.size(); ++index) {
    const Window& window = windows[index];
    const std::size_t ranks = window.front().size() - test.ignored.size();
    // A long healthy start must not hide a fault that begins late.
    if (index > 0 && !tally.is_suspect(ranks, test.least_share)) {
      tries += tally.pairs.across > 0 ? 1 : 0;
      tally = {};
      first = index;
    }
    Sightings all;
    // Padding fills one step of an epoch, so the step with the most overlap does not count.
    double forgiven = 0;
    for (std::size_t step = 0; step < window.size(); ++step) {
      Sightings near;
      if (test.neighbours_repeat && step > 0)
        for_each_row(window[step - 1], test, [&](std::uint64_t row, int rank) { near.add(row, rank); });
      double across = 0;
      for_each_row(window[step], test, [&](std::uint64_t row, int rank) {
        auto [own, others] = all.add(row, rank);
        if (test.neighbours_repeat) others -= near.add(row, rank).second;
        across += others;
        tally.pairs.within += own;
        tally.repeated_rows += others > 0 ? 1 : 0;
        tally.rows += 1;
      });
      tally.pairs.across += std::min(across, forgiven);
      forgiven = std::max(across, forgiven);
      if (tally.is_suspect(ranks, test.least_share) && tally.pairs.are_beyond_chance(ranks, tries))
        return windows.subspan(first, index + 1 - first);
    }
  }
  return {};
}

ShardOverlap draw_overlap(std::span<const Window> windows) {
  ShardOverlap picture;
  for (const auto& [rank, batch] : windows.front().front()) {
    if (picture.ranks.size() < kMostRanksDrawn) picture.ranks.push_back(rank);
  }
  const std::size_t count = picture.ranks.size();
  picture.share.assign(count, std::vector<double>(count));
  for (const Window& window : windows) {
    std::unordered_map<std::uint64_t, std::uint32_t> holders;
    for (const StepBatches& step : window) {
      for (std::size_t a = 0; a < count; ++a) {
        for (const std::uint64_t row : step.at(picture.ranks[a]).rows()) holders[row] |= 1U << a;
      }
    }
    for (const auto& [row, mask] : holders) {
      for (std::size_t a = 0; a < count; ++a) {
        for (std::size_t b = 0; (mask >> a & 1) != 0 && b < count; ++b) picture.share[a][b] += mask >> b & 1;
      }
    }
  }
  for (std::size_t a = 0; a < count; ++a) {
    const double own = std::max(picture.share[a][a], 1.0);
    for (double& share : picture.share[a]) share /= own;
  }
  return picture;
}

}  // namespace ranksan::checks
