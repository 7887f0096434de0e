#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "ranksan/group.hpp"
#include "ranksan/launch.hpp"

namespace ranksan {

struct WorldOptions {
  /// Unset: a GPU if there is one, else the CPU. `at::kCUDA`: a GPU, or an Error. Either way the local
  /// rank picks the GPU. A device with an index is taken as it is.
  std::optional<at::Device> device;
  /// Unset: NCCL on a GPU, Gloo on the CPU.
  std::optional<Backend> backend;
  /// How long connecting, or any one collective, may take.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// Unset: Launch::from_environment().
  std::optional<Launch> launch;
};

struct GroupOptions {
  /// Unset: the World's.
  std::optional<Backend> backend;
  std::optional<std::chrono::milliseconds> timeout;
};

/// This process's membership of a job. It makes the rank's device current on the calling thread, then
/// connects; its end shuts every group down. A process has one World at a time: create it first in main().
class World {
 public:
  explicit World(const WorldOptions& options = {});
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  /// The World that exists now, or null.
  static const World* current();

  int rank() const;
  int size() const;
  int local_rank() const;
  at::Device device() const;
  /// The group of all ranks.
  const Group& group() const;
  void barrier() const;

  /// Every rank of the World must call this, in the same order. Those not in `ranks` get nothing.
  std::optional<Group> new_group(std::vector<int> ranks, const GroupOptions& options = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ranksan
