// Lays out one rank's records as events in lanes.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <queue>
#include <set>

#include "reports/timeline/timeline.hpp"

namespace ranksan::reports {

using trace::Nanos;
using trace::SpanKind;

namespace {

constexpr std::array kLaneNames = {"steps", "host", "waits", "collectives", "kernels"};

/// A step lasts from its forward to the end of the last backward or optimizer step before the next forward.
std::vector<Event> steps_of(const std::vector<Event>& spans) {
  std::vector<Event> steps;
  for (const Event& event : spans) {
    const SpanKind kind = event.span->kind;
    if (event.step == 0 || event.lane != Lane::kHost || kind == SpanKind::kFetch) continue;
    if (steps.empty() || steps.back().step != event.step) {
      steps.push_back({.lane = Lane::kSteps, .began = event.began, .step = event.step});
    } else if (kind == SpanKind::kForward) {
      continue;
    }
    steps.back().ended = std::max(steps.back().ended, event.ended);
    if (event.state != EventState::kDone) steps.back().state = event.state;
  }
  return steps;
}

/// Returns the time since which none is missing.
Nanos trim(std::vector<Event>& events, std::size_t most) {
  if (events.size() <= most) return 0;
  std::vector<Event> kept;
  auto next = events.begin();
  while (static_cast<std::size_t>(events.end() - next) + kept.size() > most) {
    if (next->state != EventState::kDone && kept.size() < most / 2) kept.push_back(*next);
    ++next;
  }
  const Nanos whole_since = std::prev(next)->began;
  kept.insert(kept.end(), next, events.end());
  events = std::move(kept);
  return whole_since;
}

void assign_depths(std::vector<Event>& events) {
  struct Tracks {
    using Busy = std::pair<Nanos, int>;
    std::priority_queue<Busy, std::vector<Busy>, std::greater<>> busy;
    std::set<int> free;
  };
  std::array<Tracks, kLaneNames.size()> lanes;
  for (Event& event : events) {
    auto& [busy, free] = lanes.at(static_cast<std::size_t>(event.lane));
    for (; !busy.empty() && busy.top().first <= event.began; busy.pop()) free.insert(busy.top().second);
    event.depth = free.empty() ? static_cast<int>(busy.size()) : free.extract(free.begin()).value();
    busy.emplace(event.ended, event.depth);
  }
}

}  // namespace

std::string_view name(Lane lane) { return kLaneNames.at(static_cast<std::size_t>(lane)); }

trace::SiteId Event::site() const {
  if (span != nullptr && span->site != 0) return span->site;
  return collective == nullptr ? 0 : collective->site;
}

std::string Event::label() const {
  if (lane == Lane::kSteps) return fmt::format("step {}", step);
  if (kernel != nullptr) return std::string(kernel_name);
  if (span == nullptr) return trace::describe(collective->signature);
  if (collective == nullptr) return std::string(trace::name(span->kind));
  return fmt::format("wait for {}", trace::name(collective->signature.op));
}

Timeline::Events Timeline::events_of(int rank, std::size_t most) const {
  const trace::Process* process = world_.ranks[rank];
  if (process == nullptr) return {};
  const Nanos last_moment = std::min(exit_time(rank).value_or(duration_), duration_);
  const auto event_at = [&](Lane lane, Nanos began, Nanos ended, const trace::Progress& progress) {
    began -= origins_[rank];
    return Event{.lane = lane,
                 .state = ended == 0 ? EventState::kUnfinished : EventState::kDone,
                 .began = began,
                 .ended = std::max(began, ended == 0 ? last_moment : ended - origins_[rank]),
                 .step = progress.forwards};
  };

  std::vector<Event> events;
  for (const trace::Span& span : process->spans) {
    const bool waits = span.kind == SpanKind::kWait || span.kind == SpanKind::kSync;
    events.push_back(event_at(waits ? Lane::kWaits : Lane::kHost, span.began, span.ended, span.progress));
    events.back().span = &span;
    if (span.kind == SpanKind::kWait) events.back().collective = process->collective(span.subject);
  }
  const std::vector<Event> steps = steps_of(events);
  events.insert(events.begin(), steps.begin(), steps.end());
  for (const trace::Collective& collective : process->collectives) {
    events.push_back(event_at(Lane::kCollectives, collective.issued, collective.ended, collective.progress));
    events.back().collective = &collective;
    if (collective.failed) events.back().state = EventState::kFailed;
  }
  std::ranges::stable_sort(events, {}, &Event::began);

  const std::size_t kernel_count = std::min(process->kernels.size(), most / 2);
  Nanos whole_since = trim(events, most - kernel_count);
  for (auto kernel = process->kernels.end() - kernel_count; kernel != process->kernels.end(); ++kernel) {
    const auto known = job_.kernel_names.find(kernel->name);
    events.push_back(event_at(Lane::kKernels, kernel->began, kernel->ended, {}));
    events.back().kernel = &*kernel;
    events.back().kernel_name = known != job_.kernel_names.end() ? std::string_view(known->second) : "kernel";
  }
  if (kernel_count > 0) std::ranges::stable_sort(events, {}, &Event::began);
  if (process->spans.size() == trace::Process::kWindow) {
    whole_since = std::max(whole_since, process->spans.front().began - origins_[rank]);
  }
  if (process->collectives.size() == trace::Process::kWindow) {
    whole_since = std::max(whole_since, process->collectives.front().issued - origins_[rank]);
  }
  if (process->whole_since != 0) whole_since = std::max(whole_since, process->whole_since - origins_[rank]);
  assign_depths(events);
  return {std::move(events), whole_since};
}

}  // namespace ranksan::reports
