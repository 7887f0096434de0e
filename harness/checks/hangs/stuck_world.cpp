#include "harness/checks/hangs/stuck_world.hpp"

#include "harness/model/deadlocks.hpp"
#include "harness/model/departures.hpp"
#include "harness/model/disagreement.hpp"
#include "harness/model/nodes.hpp"
#include "harness/model/waits.hpp"

namespace ranksan::checks {
namespace {

// The finding takes the settle time. A second one shows whether files are being written, and lets a launcher that
// polls its ranks react to a death.
constexpr Nanos kIdleTime = 2 * kSettleTime;
// A timeout that is not known runs out after all that are.
constexpr Nanos kUnknownTimeout = 365 * 86400 * trace::kSecond;

Nanos last_busy(const trace::Job& job) {
  Nanos last = 0;
  for (const trace::Node& node : job.nodes) last = std::max(last, node.last_busy);
  return last;
}

Nanos last_event(const Process& process) {
  return std::max({process.last_active, process.gone ? process.gone->time : 0,
                   process.exits.empty() ? 0 : process.exits.back().time, process.finish ? process.finish->time : 0,
                   process.expiries.empty() ? 0 : process.expiries.back().time});
}

/// On its way out, it will post nothing more, though it may still have work to do.
bool is_leaving(const Process& process) { return is_shutting_down(process) || process.finish || has_failed(process); }

Nanos deadline_of(const Process& process, const Collective& collective) {
  if (!process.expiries.empty() && process.expiries.back().collective == collective.id)
    return process.expiries.back().time + process.expiries.back().delay;
  const trace::Span* wait = open_wait(process, collective);
  const Nanos timeout = trace::timeout_of(collective.signature);
  // Gloo times a message from the call that waits for it.
  const bool from_wait =
      wait != nullptr && !collective.signature.nccl && trace::is_point_to_point(collective.signature.op);
  const Nanos deadline = (from_wait ? wait->began : collective.issued) + (timeout != 0 ? timeout : kUnknownTimeout);
  return wait != nullptr && wait->timeout != 0 ? std::min(deadline, wait->began + wait->timeout) : deadline;
}

/// Whether a rank has issued this after one in which it is deadlocked. Its GPU may never come to it, though the trace
/// does not show which streams wait for which.
bool is_queued_behind(const World& world, const Waits& deadlocked, int rank, const Collective& collective) {
  const SharedGroup* group = world.group_of(rank, collective);
  if (group == nullptr || !collective.signature.nccl || trace::is_point_to_point(collective.signature.op)) return false;
  return std::ranges::any_of(deadlocked, [&](const auto& it) {
    const auto queue = group->queues.find(it.first);
    const Collective* theirs = queue != group->queues.end() ? queue->second.at(collective.sequence) : nullptr;
    return theirs != nullptr && theirs->pending() && theirs->id > it.second.collective->id;
  });
}

/// How long the world must have been idle for it to be stuck. Empty if some rank can still get somewhere.
std::optional<Nanos> idle_time_needed(const World& world, const Waits& waits) {
  Conflicts conflicts(world);
  const Waits deadlocked = deadlocked_ranks(waits, [](int, const Wait& wait) { return wait.blocked; });
  bool doomed = false, threads = false, leaving = false, queued = false;
  for (const int rank : world.ranks()) {
    if (world.gone(rank) != nullptr) continue;
    if (has_vanished(world, rank)) return std::nullopt;
    threads = threads || has_other_threads(world[rank]);
    const auto wait = waits.find(rank);
    if (wait == waits.end() || !wait->second.blocked) {
      if (!is_leaving(world[rank])) return std::nullopt;
      leaving = true;
      if (wait == waits.end()) continue;
    }
    const Collective& collective = *wait->second.collective;
    if (is_probe(world, rank, collective) || may_complete_alone(world, rank, collective)) return std::nullopt;
    const bool conflict = conflicts.doom(rank, collective);
    if (!conflict && wait->second.awaited.empty()) {
      if (!is_queued_behind(world, deadlocked, rank, collective)) return std::nullopt;
      queued = true;
    }
    doomed = doomed || conflict;
  }
  // A thread that cannot end the hang may yet be a watchdog that saves the job's state, unless the job is to be ended.
  if (threads && (!doomed || world.job().launch.leaves_stalls)) return std::nullopt;
  // Work that is not traced may pause for longer between its writes.
  return threads || leaving || queued ? kLongWait : kIdleTime;
}

StuckWorld order_timeouts(const World& world, const Waits& waits) {
  const trace::Job& job = world.job();
  StuckWorld stuck;
  Nanos first = INT64_MAX;
  bool has_expired = false;
  for (const auto& [rank, wait] : waits) {
    const Nanos deadline = deadline_of(world[rank], *wait.collective);
    stuck.waiters.push_back({&world[rank], wait.collective->id, deadline});
    first = std::min(first, deadline);
    const auto& expiries = world[rank].expiries;
    if (expiries.empty() || expiries.back().collective != wait.collective->id || deadline > job.time) continue;
    has_expired = true;
    // To abort a communicator or to dump core takes a while. A call that still connects either fails at once, or has no
    // timeout.
    const bool connecting = wait.collective->returned == 0 || wait.collective->signature.op == trace::Op::kCreateGroup;
    if (job.elapsed(deadline) >= (connecting ? kIdleTime : kLongWait)) stuck.unmoved.push_back(&world[rank]);
  }
  for (StuckWorld::Waiter& waiter : stuck.waiters) waiter.delay -= first;
  if (has_expired) stuck.waiters.clear();
  return stuck;
}

}  // namespace

std::optional<StuckWorld> prove_stuck(const World& world) {
  const trace::Job& job = world.job();
  if (job.end || !world.complete() || std::ssize(world.ranks()) < world.size()) return std::nullopt;
  Nanos last = last_busy(job);
  for (const int rank : world.ranks()) last = std::max(last, last_event(world[rank]));
  if (job.elapsed(last) < kIdleTime) return std::nullopt;
  const Waits waits = find_waits(world);
  const auto needed = waits.empty() ? std::nullopt : idle_time_needed(world, waits);
  if (!needed || job.elapsed(last) < *needed) return std::nullopt;
  return order_timeouts(world, waits);
}

std::optional<StuckWorld> give_up_forming(const World& world) {
  const auto is_idle = [&](int rank) { return world.job().elapsed(last_event(world[rank])) >= kIdleTime; };
  if (world.job().end || !std::ranges::all_of(world.ranks(), is_idle)) return std::nullopt;
  return order_timeouts(world, find_waits(world));
}

bool has_overdue_rank(const World& world) {
  const trace::Job& job = world.job();
  const Nanos busy = last_busy(job);
  return job.launch.stall_timeout > 0 && std::ranges::any_of(world.ranks(), [&](int rank) {
           const Process& process = world[rank];
           // A job that writes its log while it hangs must still end.
           const bool saving = !process.expiries.empty();
           const Nanos since = std::max(last_event(process), saving ? busy : 0);
           return !process.gone && job.elapsed(since) >= job.launch.stall_timeout &&
                  (saving || is_stuck(world, {rank}));
         });
}

}  // namespace ranksan::checks
