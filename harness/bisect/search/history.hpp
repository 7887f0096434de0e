#pragma once

#include <span>
#include <vector>

#include "harness/bisect/search/search.hpp"

namespace ranksan::bisect {

/// Candidates and their ancestry. A candidate contains itself and its ancestors, and has the bug if it contains the
/// culprit. The first is the good end, which all contain, and the last is the bad end, which contains all.
class History {
 public:
  /// Parents come before their children. A candidate without any follows the good end.
  explicit History(std::vector<std::vector<Point>> parents);
  static History line(std::size_t size);

  std::size_t size() const { return parents_.size(); }
  Point bad_end() const { return size() - 1; }

  std::vector<bool> contained_in(Point point) const;
  std::vector<bool> containing(Point point) const;
  /// For each candidate, the sum of the values of those that it contains.
  std::vector<double> sums(std::span<const double> values) const;

 private:
  std::vector<Point> merged_by(Point merge) const;

  std::vector<std::vector<Point>> parents_;
  /// The ancestors that the first parent lacks. With these, `sums` takes about linear time and memory.
  std::vector<std::vector<Point>> merged_;
};

}  // namespace ranksan::bisect
