#include "harness/model/phases.hpp"

#include "harness/model/median.hpp"

namespace ranksan::model {
namespace {

using trace::Span;
using trace::SpanKind;

/// The times for which the host was blocked, merged.
class Blocked {
 public:
  explicit Blocked(const Process& process) {
    std::vector<std::pair<Nanos, Nanos>> all;
    for (const Span& it : process.spans) {
      if (it.kind == SpanKind::kWait || it.kind == SpanKind::kSync) all.emplace_back(it.began, it.ended);
    }
    for (const Collective& it : process.collectives) {
      if (it.has(trace::kSideThread)) continue;
      all.emplace_back(it.issued, it.signature.nccl ? it.returned : it.has(trace::kBlocking) ? it.ended : 0);
    }
    std::ranges::sort(all);
    for (const auto& [from, until] : all) {
      if (until <= from) continue;
      if (times_.empty() || from > times_.back().second) times_.emplace_back(from, until);
      times_.back().second = std::max(times_.back().second, until);
    }
  }

  Nanos free_between(Nanos from, Nanos until) const {
    Nanos free = until - from;
    auto it = std::ranges::upper_bound(times_, from, {}, &std::pair<Nanos, Nanos>::second);
    for (; it != times_.end() && it->first < until; ++it)
      free -= std::min(it->second, until) - std::max(it->first, from);
    return free;
  }

 private:
  std::vector<std::pair<Nanos, Nanos>> times_;
};

}  // namespace

Phases phases_of(const Process& process, std::uint32_t first, std::uint32_t last) {
  // Each step has two spans, so a damaged trace's counts go no further.
  const std::size_t steps = std::min<std::size_t>(last - first, process.spans.size());
  const Blocked blocked(process);
  Phases phases;
  std::vector<Nanos> loading(steps), host(steps);
  std::vector<std::uint64_t> elements(steps);
  std::map<std::pair<trace::SiteId, trace::SiteId>, std::vector<Nanos>> stretches;
  const Span *previous = nullptr, *measured = nullptr;
  std::vector<double> starved;
  std::vector<Nanos> periods;
  for (const Span& span : process.spans) {
    // A backward ends the step that its count names.
    const std::size_t step = span.progress.backwards - first - (span.kind == SpanKind::kBackward ? 1 : 0);
    if (span.kind == SpanKind::kWait || span.kind == SpanKind::kSync || span.ended == 0) continue;
    if (previous != nullptr && span.began < previous->ended) continue;
    const Span* before = std::exchange(previous, &span);
    if (before == nullptr || step >= steps) continue;
    if (const Span* from = std::exchange(phases.examples[span.kind], &span); from && span.kind == SpanKind::kBackward) {
      periods.push_back(span.began - from->began);
      phases.blocked += periods.back() - blocked.free_between(from->began, span.began);
    }
    if (span.kind == SpanKind::kFetch) loading[step] += span.ended - span.began;
    if (span.kind == SpanKind::kForward) elements[step] += span.amount;
    // The probe does not measure in every step.
    if (span.kind == SpanKind::kBackward && (measured == nullptr || span.amount != measured->amount)) {
      if (const Span* from = std::exchange(measured, &span); from != nullptr && span.began > from->began)
        starved.push_back(static_cast<double>(span.amount - from->amount) /
                          static_cast<double>(span.began - from->began));
    }
    // The loss is computed there.
    if (before->kind == SpanKind::kForward || span.kind == SpanKind::kBackward) continue;
    const Nanos free = blocked.free_between(before->ended, span.began);
    host[step] += free;
    stretches[{before->site, span.site}].push_back(free);
  }
  phases.loading = median(loading);
  phases.host = median(host);
  phases.elements = median(elements);
  for (auto& [sites, times] : stretches) {
    if (2 * times.size() > steps) phases.stretches[sites] = median(times);
  }
  phases.starved = median(starved);
  phases.period = median(periods);
  phases.blocked /= std::max<Nanos>(std::ssize(periods), 1);
  return phases;
}

}  // namespace ranksan::model
