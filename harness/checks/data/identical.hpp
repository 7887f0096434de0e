// Ranks whose batches are equal row for row, and whether they then do the same work.
#pragma once

#include <set>

#include "harness/checks/data/samples.hpp"

namespace ranksan::checks {

struct Identical {
  std::vector<int> ranks;  ///< Those that do the work of another.
  Window steps;            ///< Where that first shows.
  bool from_start = false;
  std::set<int> rightly_share;  ///< Each has the batches of a rank outside this set, and does other work on them.
};

/// The ranks with which one splits its sequences: it passes them activations, in a ring or all to all. Experts are
/// sent theirs all to all too, but only after their counts.
std::set<int> sequence_peers(const World& world, int rank);

/// This also works on data with few distinct rows.
Identical find_identical(const World& world, const std::vector<Window>& windows);

/// Whether one model gets the same inputs on every rank while another that trains beside it does not. Then those are
/// no samples, but noise from one seed, as for a GAN's generator.
bool shares_only_noise(const std::vector<std::vector<Epochs>>& by_model);

}  // namespace ranksan::checks
