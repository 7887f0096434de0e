// What a rank does in its median step.
#pragma once

#include "harness/model/world.hpp"

namespace ranksan::model {

struct Phases {
  Nanos loading = 0;
  Nanos host = 0;  ///< Outside the loader, the forward, the backward and the optimizer, less its waits there.
  /// The stretch of that which is longest, by the lines before and after it.
  std::map<std::pair<trace::SiteId, trace::SiteId>, Nanos> stretches;
  std::map<trace::SpanKind, const trace::Span*> examples;
  Nanos period = 0;            ///< From one backward to the next, on the host.
  Nanos blocked = 0;           ///< Of the host. A mean, since a job may wait only in every tenth step.
  std::uint64_t elements = 0;  ///< Of the model's inputs.
  double starved = 0;          ///< The share of the time for which it waited for a core.
};

/// Of the steps after `first` and up to `last`.
Phases phases_of(const Process& process, std::uint32_t first, std::uint32_t last);

}  // namespace ranksan::model
