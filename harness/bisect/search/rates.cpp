#include "harness/bisect/search/rates.hpp"

#include <algorithm>
#include <cmath>

namespace ranksan::bisect {
namespace {

constexpr double kSteadyShare = 0.46;
constexpr int kFlakyRates = 16;

// A posterior is right on average over the prior, but a user has one bug with one rate. Without a margin, a
// search would be wrong too often at some rates, as the simulations of bench/ show.
constexpr double kDoubtMargin = 1.8;

}  // namespace

std::vector<Rate> prior_rates(double min_rate) {
  if (min_rate >= 1) return {{1, 1}};
  // The grid is geometric, and the density falls with the root of the rate, as Jeffreys' prior does near zero.
  // Below `min_rate` the belief fades but stays, so that a rarer failure can still be learned.
  std::vector<Rate> rates;
  double total = 0;
  for (int step = 0; step < kFlakyRates; ++step) {
    const double rate = std::pow(min_rate, 2 * (step + 0.5) / kFlakyRates);
    rates.push_back({rate, std::sqrt(rate) * std::pow(std::min(1.0, rate / min_rate), 2)});
    total += rates.back().weight;
  }
  for (Rate& flaky : rates) flaky.weight *= (1 - kSteadyShare) / total;
  rates.push_back({1, kSteadyShare});
  return rates;
}

double confidence_from(double doubt) {
  doubt = std::clamp(doubt, 0.0, 1.0);
  return (1 - doubt) / (1 - doubt + kDoubtMargin * doubt);
}

}  // namespace ranksan::bisect
