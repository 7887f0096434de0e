// What is believed about how often a failure shows, before any trial.
#pragma once

#include <cmath>
#include <vector>

namespace ranksan::bisect {

struct Rate {
  double rate = 1;
  double weight = 1;  ///< The weights sum to one.
};

/// A steady failure, and a grid of flaky ones.
std::vector<Rate> prior_rates(double min_rate);

/// Trials that fail independently, at one rate.
class Coin {
 public:
  explicit Coin(double rate) : rate_(rate), log_bad_(std::log(rate)), log_good_(std::log1p(-rate)) {}

  double rate() const { return rate_; }
  /// The logarithm of the chance of these outcomes, in their order.
  double log_likelihood(int bad, int good) const {
    return (bad > 0 ? bad * log_bad_ : 0) + (good > 0 ? good * log_good_ : 0);
  }

 private:
  double rate_;
  double log_bad_;
  double log_good_;
};

/// The confidence to state when the model leaves this chance of a wrong answer.
double confidence_from(double doubt);

}  // namespace ranksan::bisect
