// Folds a world of any size into a few rows.
#pragma once

#include <vector>

#include "reports/timeline/timeline.hpp"

namespace ranksan::reports {

/// Ranks that behave alike. The first stands for all.
struct TimelineRow {
  std::vector<int> ranks;
  bool blamed = false;
  bool late = false;   ///< Far later than the usual rank, and for a part of the job that matters.
  bool mixed = false;  ///< These ranks are not alike: they are what was left when the rows ran out.
};

constexpr std::size_t kMostTimelineRows = 16;

/// In the order of their first ranks. In a small world each rank has its own.
std::vector<TimelineRow> fold_ranks(const Timeline& timeline, const std::vector<int>& blamed);

}  // namespace ranksan::reports
