#include "harness/bisect/search/posterior.hpp"

#include <algorithm>
#include <cmath>

#include "harness/bisect/search/rates.hpp"

namespace ranksan::bisect {
namespace {

// Candidates without the culprit seldom fail at all. Allowing that they might, at a fraction of the culprit's
// rate, lets later trials outweigh one stray failure. It is likelier of a race than of a steady bug.
constexpr double kBackgroundFractions[] = {0.05, 0.25};
constexpr double kBackgroundOddsIfSteady = 0.0003;
constexpr double kBackgroundOddsIfFlaky = 0.012;

struct Model {
  Coin with;
  Coin without;
  double log_weight = 0;
};

std::vector<Model> models(double min_rate) {
  if (min_rate >= 1) return {{Coin(1), Coin(0), 0}};
  std::vector<Model> all;
  for (const auto& [rate, weight] : prior_rates(min_rate)) {
    all.push_back({Coin(rate), Coin(0), std::log(weight)});
    const double odds = rate < 1 ? kBackgroundOddsIfFlaky : kBackgroundOddsIfSteady;
    for (const double fraction : kBackgroundFractions) {
      all.push_back({Coin(rate), Coin(rate * fraction), std::log(weight * odds)});
    }
  }
  return all;
}

struct Counts {
  int bad = 0;
  int good = 0;
  auto operator<=>(const Counts&) const = default;
};

/// Its `chance` is a logarithm, and not yet normalised: a long search would underflow otherwise.
Belief weigh(const std::vector<Model>& models, Counts with, Counts all) {
  std::vector<double> logs;
  for (const Model& model : models) {
    logs.push_back(model.log_weight + model.with.log_likelihood(with.bad, with.good) +
                   model.without.log_likelihood(all.bad - with.bad, all.good - with.good));
  }
  const double largest = std::ranges::max(logs);
  if (std::isinf(largest)) return {largest};
  Belief sum;
  for (std::size_t i = 0; i < models.size(); ++i) {
    const double weight = std::exp(logs[i] - largest);
    sum.chance += weight;
    sum.rate_with += weight * models[i].with.rate();
    sum.rate_without += weight * models[i].without.rate();
  }
  return {largest + std::log(sum.chance), sum.rate_with / sum.chance, sum.rate_without / sum.chance};
}

double entropy(double chance) {
  return chance <= 0 || chance >= 1 ? 0 : -chance * std::log2(chance) - (1 - chance) * std::log2(1 - chance);
}

}  // namespace

std::vector<Belief> posterior(const History& history, const std::map<Point, Tally>& tallies, double min_rate) {
  std::vector<Counts> with(history.size());
  for (const auto& [point, tally] : tallies) {
    const std::vector<bool> contained = history.contained_in(point);
    for (Point culprit = 0; culprit <= point; ++culprit) {
      if (contained[culprit]) with[culprit] = {with[culprit].bad + tally.bad, with[culprit].good + tally.good};
    }
  }

  // All candidates between two tested ones have the same counts.
  const std::vector<Model> all_models = models(min_rate);
  std::map<Counts, Belief> known;
  std::vector<Belief> beliefs;
  for (const Counts& counts : with) {
    const auto [entry, is_new] = known.try_emplace(counts);
    if (is_new) entry->second = weigh(all_models, counts, with[kGoodEnd]);
    beliefs.push_back(entry->second);
  }

  const double largest = std::ranges::max(beliefs, {}, &Belief::chance).chance;
  // No steady bug explains the trials, so the user was mistaken about that.
  if (std::isinf(largest)) return posterior(history, tallies, Certainty().min_rate);
  double total = 0;
  for (Belief& belief : beliefs) total += belief.chance = std::exp(belief.chance - largest);
  for (Belief& belief : beliefs) belief.chance /= total;
  return beliefs;
}

// The mutual information of outcome and culprit: the outcome's entropy, less what remains if the culprit is known.
std::vector<double> information(const History& history, const std::vector<Belief>& beliefs) {
  double base_rate = 0, base_entropy = 0;
  std::vector<double> added_rate, added_entropy;
  for (const auto& [chance, rate_with, rate_without] : beliefs) {
    base_rate += chance * rate_without;
    base_entropy += chance * entropy(rate_without);
    added_rate.push_back(chance * (rate_with - rate_without));
    added_entropy.push_back(chance * (entropy(rate_with) - entropy(rate_without)));
  }
  const std::vector<double> rates = history.sums(added_rate), entropies = history.sums(added_entropy);
  std::vector<double> gains;
  for (Point point = 0; point < history.size(); ++point) {
    gains.push_back(entropy(base_rate + rates[point]) - base_entropy - entropies[point]);
  }
  return gains;
}

}  // namespace ranksan::bisect
