// One failure proves that a set fails, but passes only suggest that it does not. So the search first shrinks what
// failed, believing every pass, and then repeats just the passes on which its answer rests.
#include "harness/bisect/search/needed.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include "harness/bisect/search/rates.hpp"

namespace ranksan::bisect {
namespace {

// The odds, before its trials, that a set fails: one that lacks an option of the answer, and one that would need a
// second cause.
constexpr double kOddsOfNeedlessOption = 1;
constexpr double kOddsOfSecondCause = 0.25;
// Further failures would tell little more about the rate.
constexpr int kEnoughFailures = 4;
// Smaller sets shrink faster an option at a time.
constexpr std::size_t kFewestToHalve = 6;

std::vector<Point> members(Point set) {
  std::vector<Point> bits;
  for (; set != 0; set &= set - 1) bits.push_back(Point{1} << std::countr_zero(set));
  return bits;
}

class Evidence {
 public:
  explicit Evidence(Observations observations) {
    for (const auto& [set, outcome] : observations) tallies_[set].add(outcome);
    std::vector<Point> failed;
    for (const auto& [set, tally] : tallies_) {
      if (tally.bad > 0) failed.push_back(set);
    }
    std::ranges::stable_sort(failed, {}, [](Point set) { return std::popcount(set); });
    for (const Point set : failed) {
      if (!cause_in(set)) causes_.push_back(set);
    }
  }

  /// The sets that failed and include no other that did, smallest first.
  const std::vector<Point>& causes() const { return causes_; }

  Tally of(Point set) const { return tallies_.contains(set) ? tallies_.at(set) : Tally(); }

  Tally of_all_including(Point subset) const {
    Tally sum;
    for (const auto& [set, tally] : tallies_) {
      if (includes(set, subset)) sum = {sum.good + tally.good, sum.bad + tally.bad};
    }
    return sum;
  }

  /// Whether it is untried, and not part of a set that has only passed.
  bool is_open(Point subset) const {
    return !tallies_.contains(subset) && std::ranges::none_of(tallies_, [&](const auto& entry) {
      return entry.second.good > 0 && includes(entry.first, subset) && !cause_in(entry.first);
    });
  }

  /// The largest subsets of `whole` that can run and include no known cause.
  std::vector<Point> innocent_parts(Point whole) const {
    std::vector<Point> parts, pending = {whole};
    for (std::set<Point> seen; !pending.empty();) {
      const Point set = pending.back();
      pending.pop_back();
      if (!seen.insert(set).second) continue;
      const Point to_break = cause_in(set).value_or(of(set).untestable() ? set : 0);
      if (to_break == 0) parts.push_back(set);
      for (const Point option : members(to_break)) pending.push_back(set & ~option);
    }
    const std::vector<Point> all = parts;
    std::erase_if(parts, [&](Point part) {
      return std::ranges::any_of(all, [&](Point other) { return other != part && includes(other, part); });
    });
    return parts;
  }

 private:
  std::optional<Point> cause_in(Point set) const {
    const auto found = std::ranges::find_if(causes_, [&](Point cause) { return includes(set, cause); });
    return found == causes_.end() ? std::nullopt : std::optional(*found);
  }

  std::map<Point, Tally> tallies_;
  std::vector<Point> causes_;
};

/// A part of `cause` that is worth a first trial: without a half of it, or a quarter, and so on.
std::optional<Point> shrunk(const Evidence& evidence, Point cause) {
  const std::vector<Point> options = members(cause);
  for (std::size_t chunk = (options.size() + 1) / 2; 2 * chunk >= kFewestToHalve; chunk = (chunk + 1) / 2) {
    for (std::size_t first = 0; first < options.size(); first += chunk) {
      Point rest = cause;
      for (std::size_t i = first; i < std::min(first + chunk, options.size()); ++i) rest &= ~options[i];
      if (evidence.is_open(rest)) return rest;
    }
  }
  for (const Point part : evidence.innocent_parts(cause)) {
    if (evidence.is_open(part)) return part;
  }
  return std::nullopt;
}

/// The chance that a failing set passes so many trials, given how the sets that are known to fail have done.
double chance_to_hide(int passes, const Tally& failing, double min_rate) {
  double hidden = 0, total = 0;
  for (const auto& [rate, weight] : prior_rates(min_rate)) {
    const double belief = weight * std::exp(Coin(rate).log_likelihood(failing.bad, failing.good));
    hidden += belief * std::pow(1 - rate, passes);
    total += belief;
  }
  return total > 0 ? hidden / total : passes == 0;
}

}  // namespace

Assessment find_needed(std::size_t options, Observations observations, const Certainty& certainty) {
  if (auto unconfirmed = confirm_ends(all_options(options), observations, certainty)) {
    unconfirmed->left = members(all_options(options));
    return *unconfirmed;
  }
  const Evidence evidence(observations);
  const Point smallest = evidence.causes().front();
  const bool could_be_smaller = std::popcount(smallest) > 1;
  Assessment assessment{.answer = {smallest}, .left = members(smallest)};
  for (const Point cause : evidence.causes()) {
    if (const auto part = could_be_smaller ? shrunk(evidence, cause) : std::nullopt) {
      assessment.next = *part;
      return assessment;
    }
  }

  // The answer stands if none of these fails.
  std::map<Point, double> witnesses;
  if (could_be_smaller) {
    for (const Point part : evidence.innocent_parts(all_options(options))) witnesses[part] = kOddsOfSecondCause;
  }
  for (const Point part : evidence.innocent_parts(smallest)) witnesses[part] = kOddsOfNeedlessOption;

  const Tally failing = evidence.of_all_including(smallest);
  double odds = 0, worst = -1;
  bool all_tried = true;
  for (const auto& [set, prior] : witnesses) {
    const int passes = evidence.of(set).good;
    const double own = prior * chance_to_hide(passes, failing, certainty.min_rate);
    odds += own;
    all_tried &= passes > 0;
    if (const double urgency = own + (passes == 0); urgency > worst) {
      worst = urgency;
      assessment.next = set;
    }
  }
  assessment.confidence = confidence_from(odds / (1 + odds));
  if (!all_tried) return assessment;
  if (assessment.confidence >= certainty.confidence) {
    assessment.status = Status::kFound;
  } else if (failing.bad < kEnoughFailures && !evidence.of(smallest).untestable()) {
    assessment.next = smallest;
  }
  return assessment;
}

}  // namespace ranksan::bisect
