#include "harness/trace/read/job.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <tuple>

#include "harness/trace/format/group_series.hpp"
#include "harness/trace/read/collectives.hpp"

namespace ranksan::trace {
namespace {

// Several times the largest clusters. A damaged trace may give any number, and a table of that size is allocated.
constexpr int kLargestWorld = 1 << 20;

template <typename Record>
void append(std::deque<Record>& records, const Record& record) {
  records.push_back(record);
  if (records.size() > Process::kWindow) records.pop_front();
}

struct AddToProcess {
  Job& job;
  Process& process;
  void operator()(Start& fact) { process.start = std::move(fact); }
  void operator()(Join& fact) { process.join = std::move(fact); }
  void operator()(Rendezvous& fact) { process.rendezvous = std::move(fact); }
  void operator()(Group& fact) {
    if (process.join && belongs_in_series(fact, *process.join)) return fold(process.other_groups, fact);
    process.groups[fact.id] = fact;
  }
  void operator()(GroupSeries& fact) { process.other_groups.push_back(std::move(fact)); }
  void operator()(GroupDestroyed& fact) { process.destroyed_groups.push_back(fact); }
  void operator()(Gpu& fact) { process.gpus[fact.device] = fact; }
  void operator()(CuptiAttached&) { process.cupti = true; }
  void operator()(CuptiLost& fact) {
    process.cupti = false;
    process.cupti_lost = std::move(fact.reason);
  }
  void operator()(Context& fact) { process.contexts.push_back(fact); }
  void operator()(Model& fact) { process.models[fact.id] = fact; }
  void operator()(Origin& fact) { process.origins.push_back(std::move(fact)); }
  void operator()(Pass& fact) { process.passes[fact.id] = fact; }
  void operator()(PassTrained& fact) { process.trained.push_back(fact); }
  void operator()(PassExhausted& fact) { process.exhausted.emplace(fact.pass, fact); }
  void operator()(Exit& fact) { process.exits.push_back(std::move(fact)); }
  void operator()(Finish& fact) { process.finish = fact; }
  void operator()(Gone& fact) { process.gone = fact; }
  void operator()(Inspection& fact) { process.inspection = std::move(fact); }
  void operator()(GpuMemory& fact) { process.gpu_memory[fact.uuid] = fact.bytes; }
  void operator()(Expiry& fact) { process.expiries.push_back(std::move(fact)); }
  void operator()(auto& fact) {
    if (job.subscriber) return job.subscriber(process, std::move(fact));
    job.backlog.emplace_back(&process, std::move(fact));
  }
};

struct AddToJob {
  Job& job;
  Process* source;
  std::size_t node_index;
  void operator()(Site& fact) { job.sites.try_emplace(fact.id, std::move(fact.frames)); }
  void operator()(ResolvedSite& fact) { job.resolved_sites[fact.id] = std::move(fact.frames); }
  void operator()(KernelName& fact) { job.kernel_names.try_emplace(fact.id, std::move(fact.name)); }
  void operator()(Launch& fact) { job.launch = node().launch = std::move(fact); }
  void operator()(Notice& fact) { add_once(job.notices, fact.text); }
  void operator()(Gap& fact) {
    if (add_once(job.gaps, fact.reason) && fact.partial) ++job.partial_gaps;
    job.misnumbered |= fact.misnumbered;
  }
  void operator()(Suspension& fact) { node().suspensions.push_back(fact); }
  void operator()(Interruption& fact) { node().interruptions.push_back(fact.time); }
  void operator()(Busy& fact) { node().last_busy = fact.time; }
  void operator()(Unsupported& fact) {
    job.unsupported = true;
    add_once(job.gaps, fact.what);
  }
  void operator()(End& fact) { job.end = node().end = std::move(fact); }
  void operator()(auto& fact) {
    if (source != nullptr) AddToProcess{job, *source}(fact);
  }

  Node& node() {
    if (job.nodes.size() <= node_index) job.nodes.resize(node_index + 1);
    return job.nodes[node_index];
  }

  static bool add_once(std::vector<std::string>& texts, const std::string& text) {
    const bool is_new = std::ranges::find(texts, text) == texts.end();
    if (is_new) texts.push_back(text);
    return is_new;
  }
};

Nanos suspended_between(const Node& node, Nanos from, Nanos until) {
  Nanos sum = 0, end = until;
  for (const Suspension& it : node.suspensions | std::views::reverse) {
    if (it.began) sum += std::max<Nanos>(end - std::max(it.time, from), 0);
    if (it.time <= from) break;
    end = std::min(it.time, until);
  }
  return sum;
}

bool is_valid(int rank, int world_size) { return rank >= 0 && rank < world_size && world_size <= kLargestWorld; }

}  // namespace

void Process::add(const Activity& activity) {
  // A GPU that works through its queue says nothing about the host.
  if (activity.type != ActivityType::kKernel && activity.type != ActivityType::kThreads)
    last_active = std::max(last_active, activity.time);
  switch (activity.type) {
    case ActivityType::kIssued:
      progress = activity.progress;
      dropped = dropped || collectives.size() == kWindow;
      append(collectives, collective_of(activity));
      break;
    case ActivityType::kReturned:
    case ActivityType::kCompleted:
    case ActivityType::kFailed:
    case ActivityType::kAwaited:
    case ActivityType::kStarted:
    case ActivityType::kGaveUp:
      if (auto* found = find_by_id(collectives, activity.id)) advance(*found, activity);
      break;
    case ActivityType::kSpanBegan:
      progress = activity.progress;
      append(spans, {activity.id, activity.span, activity.sequence, activity.site, activity.progress, activity.time, 0,
                     timeout_of(activity.signature), activity.history});
      break;
    case ActivityType::kThreads:
      threads = activity.sequence;
      break;
    case ActivityType::kSpanEnded:
      if (auto* found = find_by_id(spans, activity.id)) found->ended = activity.time;
      break;
    case ActivityType::kStreamWait:
      stream_waits.push_back({activity.id, activity.sequence, activity.flags, activity.site, activity.time});
      break;
    case ActivityType::kKernel:
      append(kernels, {activity.id, activity.sequence, activity.signature.elements, activity.device, activity.time,
                       static_cast<Nanos>(activity.history)});
      break;
  }
}

const Collective* Process::collective(std::uint64_t id) const { return find_by_id(collectives, id); }

const Span* Process::last_span(SpanKind kind, Nanos time) const {
  const auto found = std::find_if(spans.rbegin(), spans.rend(),
                                  [&](const Span& span) { return span.kind == kind && span.began <= time; });
  return found == spans.rend() ? nullptr : &*found;
}

void Job::add(Process* source, Fact fact, std::size_t node) { std::visit(AddToJob{*this, source, node}, fact); }

void Job::subscribe(Subscriber next) {
  subscriber = std::move(next);
  for (; subscriber && !backlog.empty(); backlog.pop_front())
    subscriber(*backlog.front().first, backlog.front().second);
}

std::size_t Job::window(const Process& process) const {
  // Once the ranks must be thinned at all, the checks need no more than a part of the room.
  constexpr std::size_t kLeastWindow = 32, kPart = 4;
  const int ranks = process.join ? std::max(process.join->world_size, 1) : 1;
  const std::size_t share = most_collectives / ranks;
  return share >= Process::kWindow ? Process::kWindow : std::max(share / kPart, kLeastWindow);
}

Nanos Job::elapsed(Nanos since) const {
  std::optional<Nanos> suspended;
  for (const Node& node : nodes) {
    if (node.vanished || (node.end && !end)) continue;
    suspended = std::min(suspended.value_or(INT64_MAX), suspended_between(node, since, time));
    if (suspended == 0) break;
  }
  return time - since - suspended.value_or(0);
}

const Stack& Job::stack(SiteId site) const {
  static const Stack kUnknown;
  if (const auto found = resolved_sites.find(site); found != resolved_sites.end()) return found->second;
  const auto found = sites.find(site);
  return found == sites.end() ? kUnknown : found->second;
}

std::vector<RankTable> Job::worlds() const {
  std::vector<const Process*> by_start;
  for (const Process& process : processes) by_start.push_back(&process);
  std::ranges::stable_sort(by_start, {}, [](const Process* process) { return process->start.time; });

  // A script may run one job after another at the same address, so a rank's second process is in a second world.
  std::vector<RankTable> worlds;
  std::map<std::pair<std::string, int>, std::vector<std::size_t>> by_rendezvous;
  std::set<std::pair<std::size_t, int>> rank_pids;
  const auto take_free_rank = [&](const Process* process, const std::vector<std::size_t>& candidates, int rank) {
    for (const std::size_t index : candidates) {
      if (worlds[index].ranks[rank] != nullptr) continue;
      worlds[index].ranks[rank] = process;
      return true;
    }
    return false;
  };
  for (const Process* process : by_start) {
    if (!process->join || !is_valid(process->join->rank, process->join->world_size)) continue;
    const Join& join = *process->join;
    rank_pids.emplace(process->node, process->start.pid);
    auto& candidates = by_rendezvous[{join.rendezvous, join.world_size}];
    if (take_free_rank(process, candidates, join.rank)) continue;
    candidates.push_back(worlds.size());
    worlds.push_back({std::vector<const Process*>(join.world_size)});
    worlds.back().ranks[join.rank] = process;
  }

  // A rank that has not come as far as joining is known by its variables alone.
  for (const Process* process : by_start) {
    const Start& start = process->start;
    if (process->join || !is_valid(start.rank, start.world_size)) continue;
    if (rank_pids.contains({process->node, start.parent})) continue;
    take_free_rank(process, by_rendezvous[{start.rendezvous, start.world_size}], start.rank);
  }
  return worlds;
}

}  // namespace ranksan::trace
