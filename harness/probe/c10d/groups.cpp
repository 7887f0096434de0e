#include "harness/probe/c10d/groups.hpp"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "harness/probe/c10d/expiry.hpp"
#include "harness/probe/cuda/cupti_tracer.hpp"
#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/files/opens.hpp"
#include "harness/probe/files/order.hpp"
#include "harness/probe/races/races.hpp"
#include "harness/probe/runtime/call_site.hpp"
#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/runtime/threads.hpp"
#include "harness/probe/training/steps.hpp"
#include "harness/trace/format/group_series.hpp"
#include "harness/trace/format/hash.hpp"

namespace ranksan::probe {
namespace {

struct GroupsState {
  std::mutex mutex;
  std::optional<trace::Join> joined;
  bool formed = false;  ///< A group was made in the world that was joined.
  std::unordered_map<std::string, std::shared_ptr<Group>> groups;
  std::map<std::string, int> generations;
  std::uint32_t last_id = 0;
  std::vector<trace::GroupSeries> unrecorded;
};

std::atomic<bool> has_unrecorded = false;
std::atomic<int> joined_rank = 0, joined_size = 0;

// A series is held back while it may grow: until the process issues a collective, such as its own group's creation.
void record_series() {
  if (!has_unrecorded.load(std::memory_order_relaxed)) return;
  auto& state = immortal<GroupsState>();
  const std::lock_guard lock(state.mutex);
  has_unrecorded = false;
  for (const trace::GroupSeries& series : std::exchange(state.unrecorded, {})) record(series);
}

void leave_world(GroupsState& state) {
  begin_next_trace();
  reset_progress();
  forget_thread_count();
  state.joined.reset();
  state.formed = false;
  state.groups.clear();
  state.generations.clear();
  state.last_id = 0;
}

}  // namespace

int Group::job_rank(std::int64_t group_rank) const {
  const auto& ranks = description_.ranks;
  return group_rank >= 0 && group_rank < std::ssize(ranks) ? ranks[group_rank] : trace::kNoRank;
}

std::uint64_t& Group::messages(const trace::Signature& signature) {
  return messages_[{signature.op, signature.root, signature.tag}];
}

Group::Caller Group::caller(bool nccl) {
  const std::lock_guard lock(mutex_);
  return callers_[nccl ? 1 : 0];
}

void Group::issue(trace::Activity& collective, c10d::Backend* backend) {
  record_series();
  collective.type = trace::ActivityType::kIssued;
  collective.group = description_.id;
  collective.progress = progress();
  with_traffic([&](Traffic& traffic) { traffic.note(collective.signature, description_); });
  const std::lock_guard lock(mutex_);
  callers_[collective.signature.nccl ? 1 : 0] = {pthread_self(), backend};
  if (trace::is_point_to_point(collective.signature.op)) {
    collective.sequence = messages(collective.signature)++;
  } else {
    collective.sequence = position_++;
    collective.history = history_;
    history_ = trace::hash_of(history_, trace::agreement_key(collective.signature));
  }
  record(collective);
  files::note_issued(collective, description_.size == joined_size, joined_rank);
}

void Group::take_back(const trace::Activity& collective) {
  files::note_refused(collective, description_.size == joined_size);
  const std::lock_guard lock(mutex_);
  if (trace::is_point_to_point(collective.signature.op)) {
    messages(collective.signature) = collective.sequence;
  } else if (position_ == collective.sequence + 1) {
    position_ = collective.sequence;
    history_ = collective.history;
  }
}

void join(int rank, int world_size, const std::string& address) {
  record_series();
  auto& state = immortal<GroupsState>();
  const std::lock_guard lock(state.mutex);
  const bool first = !state.joined;
  files::reset_order();
  // It tries again, and the other ranks may still be at their first try.
  if (!first && !state.formed && state.joined->rank == rank && state.joined->world_size == world_size) return;
  if (!first) leave_world(state);
  const std::string rendezvous = rendezvous_from_environment();
  state.joined = trace::Join{rank, world_size, rendezvous.empty() ? address : rendezvous};
  joined_rank = rank;
  joined_size = world_size;
  record(*state.joined);
  if (first) announce_cupti();
  race::announce();
  files::announce();
  start_responder();
}

void leave() {
  auto& state = immortal<GroupsState>();
  const std::lock_guard lock(state.mutex);
  if (state.joined) leave_world(state);
}

int world_size() { return joined_size; }

int own_rank() { return joined_rank; }

std::shared_ptr<Group> add_group(const std::string& key, trace::Group description) {
  description.site = current_site();
  description.time = trace::now();
  if (description.device >= 0) record_gpu(description.device);
  auto& state = immortal<GroupsState>();
  const std::lock_guard lock(state.mutex);
  description.id = ++state.last_id;
  description.generation = state.generations[description.name]++;
  if (state.joined && trace::belongs_in_series(description, *state.joined)) {
    trace::fold(state.unrecorded, description);
    has_unrecorded = true;
  } else {
    record(description);
  }
  return state.groups[key] = std::make_shared<Group>(std::move(description));
}

std::shared_ptr<Group> find_group(const std::string& key) {
  auto& state = immortal<GroupsState>();
  const std::lock_guard lock(state.mutex);
  const auto found = state.groups.find(key);
  return found == state.groups.end() ? nullptr : found->second;
}

std::shared_ptr<Group> find_group(std::uint32_t id) {
  auto& state = immortal<GroupsState>();
  const std::lock_guard lock(state.mutex);
  const auto found = std::ranges::find(state.groups, id, [](const auto& it) { return it.second->description().id; });
  return found == state.groups.end() ? nullptr : found->second;
}

bool begins_world(const std::string& name) {
  const auto group = find_group(name);
  return world_size() == 0 || (group && group->description().id == 1);
}

std::uint64_t begin_creating_group(trace::Group description, trace::Nanos timeout) {
  const std::string name = description.name;
  description.size = static_cast<int>(description.ranks.size());
  const auto group = add_group(name, std::move(description));
  const auto& [joined, ranks] = std::tie(immortal<GroupsState>().joined, group->description().ranks);
  if (!joined || std::ranges::find(ranks, joined->rank) == ranks.end()) return 0;
  trace::Activity creation{
      .flags = trace::kBlocking, .site = group->description().site, .signature = {.op = trace::Op::kCreateGroup}};
  trace::set_timeout(creation.signature, timeout);
  group->issue(creation);
  return creation.id;
}

void end_creating_group(std::uint64_t creation, bool failed) {
  end_collective(creation, failed);
  auto& state = immortal<GroupsState>();
  const std::lock_guard lock(state.mutex);
  state.formed = state.formed || (creation != 0 && !failed);
}

std::uint64_t begin_destroying_group(const std::string& name) {
  const auto group = find_group(name);
  if (!group) return 0;
  std::vector<std::shared_ptr<Group>> groups = {group};
  if (auto& state = immortal<GroupsState>(); begins_world(name)) {
    const std::lock_guard lock(state.mutex);
    for (const auto& [key, other] : state.groups) groups.push_back(other);
  }
  {
    const auto no_expiry = hold_off_expiry();
    for (const auto& it : groups) it->mark_destroyed();
  }
  const trace::SiteId site = current_site();
  const SpanId span = begin_span(trace::SpanKind::kWait, site);
  record(trace::GroupDestroyed{group->description().id, site, trace::now(), progress()});
  return span;
}

void advance_collective(std::uint64_t collective, trace::ActivityType type) {
  if (collective == 0) return;
  if (type == trace::ActivityType::kCompleted || type == trace::ActivityType::kFailed) files::note_ended(collective);
  trace::Activity activity{.type = type, .id = collective};
  const auto no_expiry = hold_off_expiry();
  record(activity);
}

void end_collective(std::uint64_t collective, bool failed) {
  advance_collective(collective, failed ? trace::ActivityType::kFailed : trace::ActivityType::kCompleted);
}

}  // namespace ranksan::probe
