// How activities make up a collective.
#pragma once

#include <algorithm>

#include "harness/trace/read/job.hpp"

namespace ranksan::trace {

inline Collective collective_of(const Activity& issued) {
  return {.id = issued.id,
          .group = issued.group,
          .flags = issued.flags,
          .device = issued.device,
          .sequence = issued.sequence,
          .history = issued.history,
          .signature = issued.signature,
          .site = issued.site,
          .progress = issued.progress,
          .issued = issued.time,
          .returned = issued.signature.nccl ? 0 : issued.time};
}

inline bool advances_collective(ActivityType type) {
  using enum ActivityType;
  return type == kReturned || type == kCompleted || type == kFailed || type == kAwaited || type == kStarted ||
         type == kGaveUp;
}

inline void advance(Collective& collective, const Activity& activity) {
  if (activity.type == ActivityType::kReturned) {
    collective.returned = activity.time;
  } else if (activity.type == ActivityType::kAwaited) {
    collective.flags &= ~kUnwaited;
  } else if (activity.type == ActivityType::kStarted) {
    collective.flags &= ~kQueued;
    collective.started = static_cast<Nanos>(activity.history);
  } else if (collective.pending() || (collective.has(kGivenUp) && activity.type == ActivityType::kCompleted)) {
    collective.ended = activity.time;
    collective.failed = activity.type != ActivityType::kCompleted;
    if (activity.type == ActivityType::kGaveUp) collective.flags |= kGivenUp;
  }
}

/// Among collectives or spans. Null if it is not there.
template <typename Records>
auto find_by_id(Records& records, std::uint64_t id) -> decltype(&records.back()) {
  if (records.empty() || id > records.back().id) return nullptr;
  if (id == records.back().id) return &records.back();
  // Ids rise by one at least, and most that are looked for are recent.
  const auto reach = static_cast<std::ptrdiff_t>(std::min<std::uint64_t>(records.back().id - id + 1, records.size()));
  const auto found = std::ranges::lower_bound(records.end() - reach, records.end(), id, {}, &Records::value_type::id);
  return found != records.end() && found->id == id ? &*found : nullptr;
}

}  // namespace ranksan::trace
