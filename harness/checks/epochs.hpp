// The epochs that a rank trained through, by loader.
#pragma once

#include <map>
#include <vector>

#include "harness/checks/scene.hpp"

namespace ranksan::checks {

struct TrainedEpoch {
  const trace::Pass* pass = nullptr;
  const trace::PassOrder* order = nullptr;
  std::uint32_t steps = 0;
};

/// The finished passes whose order is known, by loader.
std::map<std::uint32_t, std::vector<TrainedEpoch>> trained_epochs(const Scene& scene, int rank);

}  // namespace ranksan::checks
