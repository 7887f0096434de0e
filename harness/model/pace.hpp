// How long each rank keeps the others waiting, step by step.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "harness/model/world.hpp"

namespace ranksan::model {

/// From one step that has collectives to the next.
struct Round {
  std::uint32_t step = 0;
  Nanos length = 0;
  Nanos late = 0;      ///< The others waited at least so long for the rank.
  Nanos waited = 0;    ///< And it for them.
  Nanos transfer = 0;  ///< Its last collective went on so long after all had arrived. Zero where that is not known.
  std::optional<Nanos> queued;  ///< On NCCL: its GPU reached that collective so long after its host.
};

struct Pace {
  std::vector<Round> rounds;
  const Collective* worst = nullptr;  ///< Of the rank's own: the one for which it was most often latest.
  std::vector<int> waiters;           ///< The other ranks of that.
  Nanos uncertainty = 0;              ///< Of the times, where they come from several clocks.
};

/// By rank, over the steps that the trace still holds.
std::map<int, Pace> paces_of(const World& world);

}  // namespace ranksan::model
