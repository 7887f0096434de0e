// Runs a search against a made-up bug. The tests use it too.
#pragma once

#include <functional>
#include <random>

#include "harness/bisect/search/culprit.hpp"

namespace ranksan::bisect {

struct Simulated {
  Assessment assessment;
  std::vector<Observation> trials;  ///< Those of the two ends too.
};

inline Simulated simulate(const std::function<Assessment(Observations)>& search,
                          const std::function<Outcome(Point)>& run) {
  constexpr std::size_t kMostRuns = 1000;
  Simulated result{search({})};
  while (result.assessment.status == Status::kSearching && result.trials.size() < kMostRuns) {
    result.trials.push_back({result.assessment.next, run(result.assessment.next)});
    result.assessment = search(result.trials);
  }
  return result;
}

/// The same on every platform, which the standard distributions are not.
inline Outcome fail_at(double rate, std::mt19937& random) {
  return std::ldexp(static_cast<double>(random()), -32) < rate ? Outcome::kBad : Outcome::kGood;
}

struct Score {
  double mean_runs = 0;
  // Shares of the searches.
  double right = 0;
  double good_end_failed = 0;
};

/// Each commit after the good end is the culprit in turn. Those before it fail at the `background` rate.
inline Score score_line(std::size_t commits, double rate, double background, int searches, unsigned seed) {
  const History history = History::line(commits + 1);
  std::mt19937 random(seed);
  Score score;
  for (int search = 0; search < searches; ++search) {
    const Point culprit = 1 + search % commits;
    const auto [end, trials] =
        simulate([&](Observations seen) { return find_culprit(history, seen, {}); },
                 [&](Point point) { return fail_at(point >= culprit ? rate : background, random); });
    score.mean_runs += static_cast<double>(trials.size()) / searches;
    if (end.status == Status::kFound && end.answer.front() == culprit) score.right += 1.0 / searches;
    if (end.status == Status::kGoodEndFails) score.good_end_failed += 1.0 / searches;
  }
  return score;
}

}  // namespace ranksan::bisect
