// A job's traces in memory: all that a check may see.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "harness/trace/activity.hpp"
#include "harness/trace/facts.hpp"

namespace ranksan::trace {

struct Collective {
  std::uint64_t id = 0;
  std::uint32_t group = 0;
  std::uint8_t flags = 0;
  std::int8_t device = -1;
  bool failed = false;
  std::uint64_t sequence = 0;
  std::uint64_t history = 0;
  Signature signature;
  SiteId site = 0;
  Progress progress;
  Nanos issued = 0;
  Nanos returned = 0;
  Nanos ended = 0;  ///< When it completed or failed.

  bool pending() const { return ended == 0; }
  bool completed() const { return ended != 0 && !failed; }
  bool has(Flag flag) const { return (flags & flag) != 0; }
};

struct Span {
  std::uint64_t id = 0;
  SpanKind kind = SpanKind::kForward;
  std::uint64_t subject = 0;
  SiteId site = 0;
  Progress progress;
  Nanos began = 0;
  Nanos ended = 0;
};

struct StreamWait {
  std::uint64_t waiter = 0;
  std::uint64_t awaited = 0;
  std::uint8_t flags = 0;
  SiteId site = 0;
  Nanos time = 0;
};

struct Process {
  /// How many collectives, and how many spans, stay in memory. Older ones are dropped.
  static constexpr std::size_t kWindow = 16384;

  Start start;
  std::optional<Join> join;
  std::map<std::uint32_t, Group> groups;
  std::vector<GroupDestroyed> destroyed_groups;
  std::map<int, Gpu> gpus;
  bool cupti = false;
  std::vector<Context> contexts;
  std::vector<Stream> streams;
  std::map<std::uint32_t, Model> models;
  std::vector<Origin> origins;
  std::map<std::uint32_t, Pass> passes;
  std::map<std::uint32_t, PassOrder> orders;
  std::vector<PassTrained> trained;
  std::map<std::uint32_t, PassExhausted> exhausted;
  std::vector<Samples> samples;
  std::vector<Digest> digests;
  std::vector<GradientStream> gradient_streams;
  std::vector<Exit> exits;
  std::optional<Finish> finish;

  std::deque<Collective> collectives;  ///< In the order of their ids.
  std::deque<Span> spans;              ///< Likewise.
  std::vector<StreamWait> stream_waits;
  bool dropped = false;  ///< Some earlier collectives are no longer known.
  Progress progress;
  Nanos last_active = 0;

  void add(const Activity& activity);
  const Collective* collective(std::uint64_t id) const;
  /// The latest span of a kind that began no later than `time`.
  const Span* last_span(SpanKind kind, Nanos time = INT64_MAX) const;
};

/// The processes that met in one default group. A restart of the job is another world.
struct World {
  std::vector<const Process*> ranks;  ///< Null for a rank that left no trace.
  int size() const { return static_cast<int>(ranks.size()); }
};

struct Job {
  std::deque<Process> processes;
  std::unordered_map<SiteId, Stack> sites;  ///< As recorded.
  std::unordered_map<SiteId, Stack> resolved_sites;
  Launch launch;
  std::map<int, Gone> gone;               ///< By pid.
  std::map<int, Inspection> inspections;  ///< The latest, by pid.
  std::vector<std::string> notices;
  std::vector<std::string> gaps;
  bool unsupported = false;
  std::optional<End> end;
  Nanos time = 0;  ///< The moment that these traces describe.

  /// Adds a fact from the trace of `source`, which is null for the supervisor's.
  void add(Process* source, Fact fact);
  /// Empty for an unknown site.
  const Stack& stack(SiteId site) const;
  /// In the order in which they began. They point into `processes`.
  std::vector<World> worlds() const;
};

}  // namespace ranksan::trace
