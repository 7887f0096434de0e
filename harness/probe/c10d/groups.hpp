// The process's groups, and the numbering of their collectives.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "harness/trace/format/facts.hpp"

namespace c10d {
class Backend;
}

namespace ranksan::probe {

class Group {
 public:
  explicit Group(trace::Group description) : description_(std::move(description)) {}

  const trace::Group& description() const { return description_; }
  /// The job's rank for a rank of the group.
  int job_rank(std::int64_t group_rank) const;
  std::uint64_t collectives() const { return position_; }

  /// Where the last collective for NCCL, or for another back end, came from. Both live while that is pending, unless
  /// it is a message and the group is destroyed. A counted reference would put off the back end's destruction.
  struct Caller {
    pthread_t thread{};
    c10d::Backend* backend = nullptr;
  };
  Caller caller(bool nccl);
  bool destroyed() const { return destroyed_; }
  void mark_destroyed() { destroyed_ = true; }

  /// Numbers a collective and records it as issued.
  void issue(trace::Activity& collective, c10d::Backend* backend = nullptr);
  /// The back end refused the call, so the next one takes its place in the order.
  void take_back(const trace::Activity& collective);

 private:
  std::uint64_t& messages(const trace::Signature& signature);

  trace::Group description_;
  std::mutex mutex_;
  std::atomic<std::uint64_t> position_ = 0;
  std::uint64_t history_ = 0;
  std::array<Caller, 2> callers_;
  std::atomic<bool> destroyed_ = false;
  std::map<std::tuple<trace::Op, int, int>, std::uint64_t> messages_;
};

/// Makes the process a rank, as it begins to make a default group. Each world that it joins gets a trace of its own.
/// `address` tells jobs apart where torchrun's variables are not set.
void join(int rank, int world_size, const std::string& address);
/// Ends its trace, if it is a rank. It may join another job later.
void leave();
/// Zero before the process joins.
int world_size();
int own_rank();

/// Registers a group under `key`, in place of any earlier one. Fills in its id, generation, site and time.
std::shared_ptr<Group> add_group(const std::string& key, trace::Group description);
/// Null if there is none.
std::shared_ptr<Group> find_group(const std::string& key);
std::shared_ptr<Group> find_group(std::uint32_t id);
/// Whether a group of this name would be a new default group.
bool begins_world(const std::string& name);

/// Registers a group under its name. On a member, returns the collective that stands for its creation.
std::uint64_t begin_creating_group(trace::Group description, trace::Nanos timeout = 0);
void end_creating_group(std::uint64_t creation, bool failed);
/// Returns the span of the wait for the group's last collectives.
std::uint64_t begin_destroying_group(const std::string& name);

/// These ignore zero.
void advance_collective(std::uint64_t collective, trace::ActivityType type);
void end_collective(std::uint64_t collective, bool failed);

}  // namespace ranksan::probe
