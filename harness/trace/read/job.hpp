// A job's traces in memory: all that a check may see.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "harness/trace/format/activity.hpp"
#include "harness/trace/format/facts.hpp"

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
  Nanos ended = 0;    ///< When it completed or failed.
  Nanos started = 0;  ///< When the GPU came to it. Only some of a step's are timed.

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
  Nanos timeout = 0;  ///< Of a wait that the job gave one of its own.
  /// Forward: the elements of its inputs. Backward: the nanoseconds for which the process has waited for a core so far.
  std::uint64_t amount = 0;
};

struct StreamWait {
  std::uint64_t waiter = 0;
  std::uint64_t awaited = 0;
  std::uint8_t flags = 0;
  SiteId site = 0;
  Nanos time = 0;
};

/// A kernel or a copy, as the GPU timed it.
struct Kernel {
  std::uint64_t name = 0;  ///< A key of Job::kernel_names.
  std::uint64_t stream = 0;
  std::int64_t bytes = 0;
  int device = -1;
  Nanos began = 0;
  Nanos ended = 0;
};

struct Process {
  /// How many collectives, and how many spans, stay in memory. Older ones are dropped. That is some 4 MB a rank,
  /// and many steps even of a model that is sharded layer by layer.
  static constexpr std::size_t kWindow = 16384;

  std::size_t node = 0;  ///< An index into Job::nodes.
  Start start;
  std::optional<Join> join;
  std::optional<Rendezvous> rendezvous;
  std::map<std::uint32_t, Group> groups;
  std::vector<GroupSeries> other_groups;  ///< In a large world, those that it is not in.
  std::vector<GroupDestroyed> destroyed_groups;
  std::map<int, Gpu> gpus;
  bool cupti = false;
  std::string cupti_lost;  ///< Why `cupti` is false, if that is known.
  std::vector<Context> contexts;
  std::map<std::uint32_t, Model> models;
  std::vector<Origin> origins;
  std::map<std::uint32_t, Pass> passes;
  std::vector<PassTrained> trained;
  std::map<std::uint32_t, PassExhausted> exhausted;
  std::vector<Exit> exits;
  std::optional<Finish> finish;

  // Seen from outside.
  std::optional<Gone> gone;
  std::optional<Inspection> inspection;             ///< The latest.
  std::map<std::string, std::uint64_t> gpu_memory;  ///< The latest bytes, by the GPU's UUID.
  std::vector<Expiry> expiries;

  std::deque<Collective> collectives;  ///< In the order of their ids.
  std::deque<Span> spans;              ///< Likewise.
  std::vector<StreamWait> stream_waits;
  std::deque<Kernel> kernels;
  bool dropped = false;  ///< Some earlier collectives are no longer known.
  /// In a large world: of the collectives and spans that began before this, only those that a check needs are kept.
  Nanos whole_since = 0;
  Progress progress;
  Nanos last_active = 0;
  std::uint64_t threads = 0;  ///< The job's own threads and tasks that run in the background.

  void add(const Activity& activity);
  const Collective* collective(std::uint64_t id) const;
  /// The latest span of a kind that began no later than `time`.
  const Span* last_span(SpanKind kind, Nanos time = INT64_MAX) const;
};

/// The processes of one world, by rank: those that met in one default group. A restart of the job is another world.
struct RankTable {
  std::vector<const Process*> ranks;  ///< Null for a rank that left no trace.
  int size() const { return static_cast<int>(ranks.size()); }
};

/// The part of a job that one supervisor watched: a machine, or a Slurm task.
struct Node {
  Launch launch;
  std::optional<End> end;
  Nanos clock = 0;        ///< What has been added to its times, so that they compare with the other nodes'.
  Nanos time = 0;         ///< Its traces are whole up to here.
  bool vanished = false;  ///< Its supervisor fell silent without an end.
  std::vector<Suspension> suspensions;
  Nanos last_busy = 0;
  std::vector<Nanos> interruptions;
};

struct SharedReading;

struct Job {
  enum class Origin { kWatched, kDumps, kAttached };
  using Subscriber = std::function<void(const Process&, const Fact&)>;

  Origin origin = Origin::kWatched;
  std::deque<Node> nodes;
  std::deque<Process> processes;
  std::unordered_map<SiteId, Stack> sites;  ///< As recorded.
  std::unordered_map<SiteId, Stack> resolved_sites;
  std::unordered_map<std::uint64_t, std::string> kernel_names;
  Launch launch;
  std::vector<std::string> notices;
  std::vector<std::string> gaps;
  std::size_t partial_gaps = 0;  ///< How many of `gaps` are partial.
  bool misnumbered = false;      ///< Whether one of them is.
  bool unsupported = false;
  std::optional<End> end;
  Nanos time = 0;                                        ///< The moment that these traces describe.
  std::size_t most_collectives = 64 * Process::kWindow;  ///< The ranks of a world share this room in memory.
  std::shared_ptr<SharedReading> reading;                ///< What the readers of its nodes have in common.
  Subscriber subscriber;
  std::deque<std::pair<const Process*, Fact>> backlog;  ///< What came while there was no subscriber.

  /// `source` is the process that recorded the fact, or that it is about. Null for one about the node or the job.
  void add(Process* source, Fact fact, std::size_t node = 0);
  /// A fact that Process has no field for goes to the subscriber, once. It is given the backlog first.
  void subscribe(Subscriber next);
  bool has_succeeded() const {
    return end && (end->how == End::kExited || end->how == End::kShortened) && end->status == 0;
  }
  /// How many of its latest collectives, and as many spans, a process keeps. Below kWindow, its world is large.
  std::size_t window(const Process& process) const;
  /// The time from `since` until now, less that for which every node was suspended.
  Nanos elapsed(Nanos since) const;
  /// Empty for an unknown site.
  const Stack& stack(SiteId site) const;
  /// In the order in which they began. They point into `processes`.
  std::vector<RankTable> worlds() const;
};

}  // namespace ranksan::trace
