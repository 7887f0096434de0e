// What the probe's race detector records. Accesses are too many to write down, so only their races are.
#pragma once

#include <cstdint>
#include <string>

#include "harness/trace/format/activity.hpp"
#include "harness/trace/format/declare.hpp"

namespace ranksan::trace {

/// Recorded each time that the count has doubled.
struct RacesChecked {
  std::uint64_t accesses = 0;
  RANKSAN_FACT(40, kEssential, accesses)
};

struct RacingAccess {
  static constexpr const char* kHost = "host";
  static constexpr const char* kDefault = "default";
  static constexpr const char* kSide = "side";
  static constexpr const char* kNccl = "nccl";  ///< A process group's own stream.

  std::string operation;
  bool writes = false;
  SiteId site = 0;
  std::string on;
  std::uint64_t stream = 0;
  int device = -1;
  SiteId stream_site = 0;  ///< Where a side stream was made.
  RANKSAN_FIELDS(operation, writes, site, on, stream, device, stream_site)
};

/// Recorded once for each pair of sites.
struct StreamRace {
  /// In one trace. Each takes up to five of its sites, and a job with more has findings enough.
  static constexpr std::size_t kMost = 128;

  RacingAccess earlier;
  RacingAccess later;
  SiteId made = 0;  ///< Where the earlier access's tensor was allocated.
  std::uint64_t made_on = 0;
  bool reused = false;  ///< That tensor had been freed, and the later access is to its memory's next owner.
  std::uint32_t step = 0;
  RANKSAN_FACT(41, kEssential, earlier, later, made, made_on, reused, step)
};

}  // namespace ranksan::trace
