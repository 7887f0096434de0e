// The process's groups, and the numbering of their collectives.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "harness/trace/facts.hpp"

namespace ranksan::probe {

class Group {
 public:
  explicit Group(trace::Group description) : description_(std::move(description)) {}

  const trace::Group& description() const { return description_; }
  /// The job's rank for a rank of the group.
  int job_rank(std::int64_t group_rank) const;
  std::uint64_t collectives() const { return position_; }

  /// Numbers a collective and records it as issued.
  void issue(trace::Activity& collective);
  /// The back end refused the call, so the next one takes its place in the order.
  void take_back(const trace::Activity& collective);

 private:
  std::uint64_t& messages(const trace::Signature& signature);

  trace::Group description_;
  std::mutex mutex_;
  std::atomic<std::uint64_t> position_ = 0;
  std::uint64_t history_ = 0;
  std::map<std::tuple<trace::Op, int, int>, std::uint64_t> messages_;
};

/// Makes the process a rank. `address` tells jobs apart where torchrun's variables are not set.
void join(int rank, int world_size, const std::string& address);
/// Zero before the process joins.
int world_size();

/// Registers a group under `key`, in place of any earlier one. Fills in its id, generation, site and time.
std::shared_ptr<Group> add_group(const std::string& key, trace::Group description);
/// Null if there is none.
std::shared_ptr<Group> find_group(const std::string& key);

/// Registers a group under its name. On a member, returns the collective that stands for its creation.
std::uint64_t begin_creating_group(trace::Group description);
void record_destroyed(const std::string& name);

/// Ignores zero.
void end_collective(std::uint64_t collective, bool failed);

}  // namespace ranksan::probe
