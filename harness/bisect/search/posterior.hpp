// The chance that each candidate is the culprit, with the failure rates unknown.
#pragma once

#include <map>
#include <vector>

#include "harness/bisect/search/history.hpp"

namespace ranksan::bisect {

/// About one candidate. That the good end is the culprit means that the bug is older than the history.
struct Belief {
  double chance = 0;
  // The expected failure rates, if this is the culprit, of candidates that contain it and of the others.
  double rate_with = 0;
  double rate_without = 0;
};

std::vector<Belief> posterior(const History& history, const std::map<Point, Tally>& tallies, double min_rate);

/// For each candidate, how much a trial of it is expected to tell about the culprit.
std::vector<double> information(const History& history, const std::vector<Belief>& beliefs);

}  // namespace ranksan::bisect
