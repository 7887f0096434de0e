// Which rank died first, and of what.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/model/disagreement.hpp"

namespace ranksan::model {

struct Death {
  int rank = 0;
  const trace::Exit* exit = nullptr;      ///< Null if it recorded none.
  const Collective* timed_out = nullptr;  ///< It gave up waiting for this, so the cause is elsewhere.
  bool victim = false;                    ///< A collective failed under it first.
  Nanos time = 0;
};

/// The first rank to go, if it went before the ranks disagreed, or in a way that explains why they do.
std::optional<Death> first_death(const World& world, const Disagreement* disagreement);
/// The ranks that ended in the same way, with its own.
std::vector<int> died_alike(const World& world, const Death& death, const Disagreement* disagreement);
/// As in "was killed by SIGKILL", or "were killed" for `several`.
std::string describe_death(const World& world, const Death& death, bool several = false);

}  // namespace ranksan::model
