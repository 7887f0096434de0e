#pragma once

#include "harness/bisect/search/history.hpp"

namespace ranksan::bisect {

/// The Bayesian search for the first bad candidate of a history.
Assessment find_culprit(const History& history, Observations observations, const Certainty& certainty);

}  // namespace ranksan::bisect
