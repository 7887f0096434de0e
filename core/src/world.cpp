#include "ranksan/world.hpp"

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <numeric>

#include "backends.hpp"
#include "gpu.hpp"
#include "marker.hpp"
#include "ranksan/sampler.hpp"
#include "rendezvous.hpp"
#include "require.hpp"

namespace ranksan {
namespace {

using detail::Marker;
using detail::MarkerInputs;
using detail::require;

std::atomic<const World*> current_world = nullptr;

void check(const Launch& launch) {
  require(launch.rank >= 0 && launch.rank < launch.size, "Launch::rank is ", launch.rank, ", but Launch::size is ",
          launch.size);
  require(launch.local_rank >= 0, "Launch::local_rank is ", launch.local_rank, ", but must not be negative");
  if (launch.size == 1) return;
  require(!launch.master_address.empty(), "Launch::master_address is empty in a job of ", launch.size, " ranks");
  require(launch.master_port >= 1 && launch.master_port <= 65535, "Launch::master_port is ", launch.master_port,
          ", but must be from 1 to 65535");
}

void check(Backend backend, at::Device device, std::chrono::milliseconds timeout) {
  require(backend != Backend::nccl || device.is_cuda(), "NCCL needs a GPU, but this rank's device is ", device);
  require(timeout.count() > 0, "the timeout is ", timeout.count(), " ms, but must be positive");
}

// Counting GPUs opens no context, and a job that asks for the CPU does not even count them.
at::Device choose_device(const Launch& launch, std::optional<at::Device> wanted) {
  if (wanted && wanted->is_cpu()) return at::kCPU;
  if (wanted) require(wanted->is_cuda(), "the device is ", *wanted, ", but must be the CPU or a CUDA GPU");
  const int gpus = detail::gpu_count();
  if (!wanted && gpus == 0) return at::kCPU;
  if (wanted) {
    require(gpus > std::max<int>(wanted->index(), 0), "the device is ", *wanted, ", but this process sees ", gpus,
            " GPUs");
    if (wanted->has_index()) return *wanted;
  }
  // The launcher may show each rank only its own GPU; the rendezvous finds out whether it did.
  if (gpus == 1) return {at::kCUDA, 0};
  const int local_ranks = std::max(launch.local_size.value_or(0), launch.local_rank + 1);
  require(local_ranks <= gpus, "more ranks than GPUs: this machine runs ", launch.local_size ? "" : "at least ",
          local_ranks, " ranks, but has ", gpus, " visible GPUs");
  return {at::kCUDA, static_cast<at::DeviceIndex>(launch.local_rank)};
}

}  // namespace

struct World::State {
  Launch launch;
  at::Device device;
  Backend backend;
  std::chrono::milliseconds timeout;
  std::optional<std::string> gpu_to_claim;
  int exceptions_at_start = std::uncaught_exceptions();
  std::optional<detail::Rendezvous> rendezvous;
  int group_count = 0;
  std::deque<Group> groups;  // Not a vector: references from group() must survive new_group().

  std::optional<Group> add_group(const std::vector<int>& ranks, Backend group_backend,
                                 std::chrono::milliseconds group_timeout) {
    check(group_backend, device, group_timeout);
    const std::string name = std::to_string(group_count++);
    const Marker marker("ProcessGroup.__init__", [&] {
      return MarkerInputs{name,        std::vector<int64_t>(ranks.begin(), ranks.end()), launch.rank,
                          launch.size, group_backend == Backend::nccl ? "nccl" : "gloo", int64_t{device.index()}};
    });
    if (!rendezvous) rendezvous.emplace(launch, timeout, gpu_to_claim);
    const auto own = std::ranges::find(ranks, launch.rank);
    if (own == ranks.end()) return std::nullopt;
    auto group = std::make_shared<detail::GroupState>(
        detail::GroupState{name, ranks, static_cast<int>(own - ranks.begin()), group_backend, device, group_timeout});
    group->process_group = detail::make_process_group(*group, rendezvous->store());
    return groups.emplace_back(Group(std::move(group)));
  }

  // A failing rank aborts: an orderly shutdown would wait for collectives that may never complete.
  static void destroy(const Group& group, bool failing) {
    const Marker marker("ProcessGroup.destroy", [&] { return MarkerInputs{group.name()}; });
    const auto process_group = std::move(group.state_->process_group);
    failing ? process_group->abort() : process_group->shutdown();
  }
};

World::World(const WorldOptions& options) {
  require(current() == nullptr, "a World exists already, and a process has one at a time");
  const Launch launch = options.launch ? *options.launch : Launch::from_environment();
  check(launch);
  const at::Device device = choose_device(launch, options.device);
  if (device.is_cuda()) detail::select_gpu(device.index());

  const Backend backend = options.backend.value_or(device.is_cuda() ? Backend::nccl : Backend::gloo);
  const bool named_gpu = options.device && options.device->has_index();
  state_ = std::make_unique<State>(State{launch, device, backend, options.timeout});
  if (device.is_cuda() && !named_gpu && detail::gpu_count() == 1)
    state_->gpu_to_claim = detail::gpu_identity(device.index());
  std::vector<int> everyone(launch.size);
  std::iota(everyone.begin(), everyone.end(), 0);
  state_->add_group(everyone, backend, options.timeout);
  current_world = this;
}

World::~World() {
  current_world = nullptr;
  const bool failing = std::uncaught_exceptions() > state_->exceptions_at_start;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const std::exception& error) {
      if (!failing) TORCH_WARN("rank ", rank(), " could not shut down cleanly: ", error.what());
    }
  };
  for (auto group = state_->groups.rbegin(); group != state_->groups.rend(); ++group) {
    attempt([&] { State::destroy(*group, failing); });
  }
  attempt([&] { state_->rendezvous->leave(/*wait_for_others=*/!failing); });
}

const World* World::current() { return current_world; }
int World::rank() const { return state_->launch.rank; }
int World::size() const { return state_->launch.size; }
int World::local_rank() const { return state_->launch.local_rank; }
at::Device World::device() const { return state_->device; }
const Group& World::group() const { return state_->groups.front(); }
void World::barrier() const { group().barrier(); }

std::optional<Group> World::new_group(std::vector<int> ranks, const GroupOptions& options) {
  std::ranges::sort(ranks);
  require(!ranks.empty(), "a group needs at least one rank");
  for (const int member : ranks) {
    require(member >= 0 && member < size(), "a group names rank ", member, ", but the World has ranks 0 to ",
            size() - 1);
  }
  if (const auto twice = std::ranges::adjacent_find(ranks); twice != ranks.end()) {
    detail::fail("a group names rank ", *twice, " twice");
  }
  return state_->add_group(ranks, options.backend.value_or(state_->backend), options.timeout.value_or(state_->timeout));
}

Shard Shard::current() {
  const World* world = World::current();
  return world != nullptr ? Shard{world->rank(), world->size()} : Shard{};
}

}  // namespace ranksan
