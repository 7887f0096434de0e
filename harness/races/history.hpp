// The accesses to one block of memory that a later one could still race with.
#pragma once

#include <vector>

#include "harness/races/order.hpp"
#include "harness/races/region.hpp"

namespace ranksan::races {

/// The caller's description of an access, which comes back in a race.
struct Label {
  const char* operation = "";
  std::uint32_t site = 0;
  bool kept_until_polled = false;  ///< Its memory is not freed before a polling thread has seen it end.
};

struct Access {
  Region region;
  bool writes = false;
  Label label;
  Stamp stamp;  ///< Unused for the host's.
};

class History {
 public:
  /// Of each stream's reads, and of its writes. A job that never synchronizes, and touches more different views of one
  /// block than this, loses the oldest. A flat buffer has a view for each parameter, and large models have thousands.
  static constexpr std::size_t kMostViews = 8192;

  /// `done` is what every later access will follow.
  void add(const Access& access, const Clock& done);
  void clear() { lanes_.clear(); }

  /// Calls `visit` with the latest access of each stream's writes, and of its reads if those are wanted, that meets the
  /// region and that `clock` does not include. The cost is that of the accesses not included. `visit` may advance it.
  void each_unordered(const Region& region, bool with_reads, const Clock& clock, auto visit) const {
    for (const Lane& lane : lanes_) {
      if (!lane.writes && !with_reads) continue;
      for (auto it = lane.accesses.rbegin(); it != lane.accesses.rend() && !clock.includes(it->stamp); ++it) {
        if (!it->region.meets(region)) continue;
        visit(*it);
        break;
      }
    }
  }

  std::size_t size() const;

 private:
  struct Lane {
    Timeline timeline;
    bool writes;
    std::vector<Access> accesses;  ///< Oldest first.
    std::size_t compact_at = 8;
  };

  static void compact(Lane& lane, const Clock& done);

  std::vector<Lane> lanes_;
};

}  // namespace ranksan::races
