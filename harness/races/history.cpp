#include "harness/races/history.hpp"

#include <algorithm>
#include <map>

namespace ranksan::races {

void History::add(const Access& access, const Clock& done) {
  auto lane = std::ranges::find_if(
      lanes_, [&](const Lane& it) { return it.timeline == access.stamp.timeline && it.writes == access.writes; });
  if (lane == lanes_.end()) lane = lanes_.insert(lane, {access.stamp.timeline, access.writes});
  // What races with the older of two accesses on a stream races with the newer too.
  auto& accesses = lane->accesses;
  while (!accesses.empty() && access.region.covers(accesses.back().region)) accesses.pop_back();
  accesses.push_back(access);
  if (accesses.size() >= lane->compact_at) compact(*lane, done);
}

void History::compact(Lane& lane, const Clock& done) {
  std::vector<Access> kept;
  std::multimap<std::pair<Address, Address>, std::size_t> by_extent;
  for (auto it = lane.accesses.rbegin(); it != lane.accesses.rend(); ++it) {
    if (done.includes(it->stamp) || kept.size() == kMostViews) break;
    const std::pair extent(it->region.begin(), it->region.end());
    const auto [first, last] = by_extent.equal_range(extent);
    if (std::any_of(first, last, [&](const auto& entry) { return kept[entry.second].region == it->region; })) continue;
    by_extent.emplace(extent, kept.size());
    kept.push_back(std::move(*it));
  }
  std::ranges::reverse(kept);
  lane.accesses = std::move(kept);
  lane.compact_at = 2 * lane.accesses.size() + Lane().compact_at;
}

std::size_t History::size() const {
  std::size_t size = 0;
  for (const Lane& lane : lanes_) size += lane.accesses.size();
  return size;
}

}  // namespace ranksan::races
