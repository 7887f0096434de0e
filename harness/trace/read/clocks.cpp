#include "harness/trace/read/clocks.hpp"

#include <algorithm>

namespace ranksan::trace {
namespace {

// Far more than any machine's uptime, and small enough that sums of a damaged trace's times cannot overflow.
constexpr Nanos kLatest = INT64_MAX / 8;

template <typename... Times>
void move_by(Nanos by, Times&... times) {
  ((times = shifted(times, by)), ...);
}

}  // namespace

Nanos shifted(Nanos time, Nanos by) {
  if (time == 0) return 0;
  return std::clamp(std::clamp(time, Nanos{1}, kLatest) + std::clamp(by, -kLatest, kLatest), Nanos{1}, kLatest);
}

void shift(Activity& activity, Nanos by) {
  move_by(by, activity.time);
  if (activity.type == ActivityType::kKernel || activity.type == ActivityType::kStarted)
    activity.history = shifted(static_cast<Nanos>(activity.history), by);
}

void shift(Fact& fact, Nanos by) {
  if (const auto* detail = std::get_if<Detail>(&fact); detail != nullptr && detail->time_field() != nullptr)
    move_by(by, *detail->time_field());
  std::visit(
      [&](auto& value) {
        if constexpr (requires { value.time; }) move_by(by, value.time);
      },
      fact);
}

void shift(Node& node, Nanos by) {
  node.clock += by;
  move_by(by, node.launch.time, node.time, node.last_busy);
  for (Suspension& suspension : node.suspensions) move_by(by, suspension.time);
  for (Nanos& time : node.interruptions) move_by(by, time);
  if (node.end) move_by(by, node.end->time);
}

void shift(Process& process, Nanos by) {
  move_by(by, process.start.time, process.last_active, process.whole_since);
  if (process.rendezvous) move_by(by, process.rendezvous->time);
  for (auto& [id, group] : process.groups) move_by(by, group.time);
  for (GroupSeries& series : process.other_groups) move_by(by, series.time);
  for (GroupDestroyed& destroyed : process.destroyed_groups) move_by(by, destroyed.time);
  for (Context& context : process.contexts) move_by(by, context.time);
  for (Exit& exit : process.exits) move_by(by, exit.time);
  if (process.finish) move_by(by, process.finish->time);
  if (process.gone) move_by(by, process.gone->time);
  if (process.inspection) move_by(by, process.inspection->time);
  for (Expiry& expiry : process.expiries) move_by(by, expiry.time);
  for (Collective& collective : process.collectives)
    move_by(by, collective.issued, collective.returned, collective.ended, collective.started);
  for (Span& span : process.spans) move_by(by, span.began, span.ended);
  for (StreamWait& wait : process.stream_waits) move_by(by, wait.time);
  for (Kernel& kernel : process.kernels) move_by(by, kernel.began, kernel.ended);
}

}  // namespace ranksan::trace
