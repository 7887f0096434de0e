#include "harness/bisect/search/history.hpp"

#include <algorithm>
#include <map>

namespace ranksan::bisect {

History::History(std::vector<std::vector<Point>> parents) : parents_(std::move(parents)), merged_(size()) {
  for (Point point = 1; point < size(); ++point) {
    if (parents_[point].empty()) parents_[point].push_back(kGoodEnd);
    if (parents_[point].size() > 1) merged_[point] = merged_by(point);
  }
}

History History::line(std::size_t size) {
  std::vector<std::vector<Point>> parents(size);
  for (Point point = 1; point < size; ++point) parents[point] = {point - 1};
  return History(std::move(parents));
}

// Walks down from all parents at once, newest first, until only ancestors of the first parent remain.
std::vector<Point> History::merged_by(Point merge) const {
  std::map<Point, bool, std::greater<>> in_first_parent;
  for (const Point parent : parents_[merge]) in_first_parent[parent] = parent == parents_[merge].front();
  std::vector<Point> merged;
  while (std::ranges::any_of(in_first_parent, [](const auto& entry) { return !entry.second; })) {
    const auto [point, shared] = *in_first_parent.begin();
    in_first_parent.erase(point);
    if (!shared) merged.push_back(point);
    for (const Point parent : parents_[point]) in_first_parent[parent] |= shared;
  }
  return merged;
}

std::vector<bool> History::contained_in(Point point) const {
  std::vector<bool> marks(size());
  marks[point] = true;
  for (Point child = point; child > kGoodEnd; --child) {
    if (!marks[child]) continue;
    for (const Point parent : parents_[child]) marks[parent] = true;
  }
  return marks;
}

std::vector<bool> History::containing(Point point) const {
  std::vector<bool> marks(size());
  marks[point] = true;
  for (Point child = point + 1; child < size(); ++child) {
    marks[child] = std::ranges::any_of(parents_[child], [&](Point parent) -> bool { return marks[parent]; });
  }
  return marks;
}

std::vector<double> History::sums(std::span<const double> values) const {
  std::vector<double> sums(values.begin(), values.end());
  for (Point point = 1; point < size(); ++point) {
    sums[point] += sums[parents_[point].front()];
    for (const Point ancestor : merged_[point]) sums[point] += values[ancestor];
  }
  return sums;
}

}  // namespace ranksan::bisect
