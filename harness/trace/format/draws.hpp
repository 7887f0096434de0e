// Random numbers that are drawn for a step's samples.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/trace/format/activity.hpp"
#include "harness/trace/format/declare.hpp"

namespace ranksan::trace {

/// A draw that is not in the trace did not happen in the steps that are looked at.
struct DrawsWatched {
  RANKSAN_FACT(52, kEssential)
};

/// Where a generator last got its state. Zero: that was not seen.
struct Seeding {
  SiteId site = 0;
  bool restored = false;
  RANKSAN_FIELDS(site, restored)
};

/// All that one line drew in a step.
struct Draw {
  SiteId site = 0;
  std::string what;         ///< As in "normal float32[8, 4]".
  std::uint64_t state = 0;  ///< A hash of the generator's states before it.
  Seeding seeding;
  RANKSAN_FIELDS(site, what, state, seeding)
};

/// Only draws that have a row for each of the batch's.
struct Draws {
  std::uint32_t step = 0;
  std::vector<Draw> draws;
  RANKSAN_FACT(53, kTraining, step, draws)
};

/// A dataset drew from a generator for each of a pass's first batches.
struct Augmented {
  std::uint32_t pass = 0;
  std::string generator;
  std::uint64_t states = 0;  ///< A hash of its states after those.
  bool in_worker = false;
  Seeding seeding;
  RANKSAN_FACT(54, kTraining, pass, generator, states, in_worker, seeding)
};

}  // namespace ranksan::trace
