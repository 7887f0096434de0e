// The shape of the training loop: spans, loader passes, and the counts of them.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <span>

#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/training/traffic.hpp"
#include "harness/trace/format/facts.hpp"

namespace ranksan::probe {

using SpanId = std::uint64_t;

/// A job may give a timeout of centuries, for "never".
constexpr trace::Nanos in_nanos(std::chrono::milliseconds timeout) {
  return std::chrono::nanoseconds(std::min<std::chrono::milliseconds>(timeout, std::chrono::years(1))).count();
}

trace::Progress progress();
/// Counts from zero again, as a rank that is new to the world does.
void reset_progress();

/// Counts a forward or a backward as it begins.
SpanId begin_span(trace::SpanKind kind, trace::SiteId site, std::uint64_t subject = 0, trace::Nanos timeout = 0,
                  std::uint64_t amount = 0);
/// Ignores zero, which stands for a span that was not recorded.
void end_span(SpanId span);

struct LockedTraffic {
  std::mutex mutex;
  Traffic traffic;
};
/// `use` must not record, or call Python or libtorch.
auto with_traffic(auto use) {
  auto& locked = per_process<LockedTraffic>();
  const std::lock_guard lock(locked.mutex);
  return use(locked.traffic);
}

/// Whether the calling thread runs a backward, or works for one.
bool in_backward();
bool in_fetch();
bool in_update();
bool on_side_thread();
/// On an autograd thread, the site that called backward. Elsewhere zero.
trace::SiteId site_of_backward_elsewhere();

/// Fills in the pass's id, site and progress, and returns the id.
std::uint32_t begin_pass(trace::Pass pass);
void record_order(std::uint32_t pass, std::span<const std::int64_t> indices);
/// `batch` counts from 1 in each pass.
SpanId begin_fetch(std::uint32_t pass, std::uint32_t batch);
void record_exhausted(std::uint32_t pass, std::uint32_t batches);

void record_origin(const char* what, bool after_model);

}  // namespace ranksan::probe
