#include <fmt/format.h>

#include "harness/checks/checks.hpp"
#include "harness/checks/devices.hpp"
#include "harness/checks/sites.hpp"

namespace ranksan::checks {
namespace {

struct Connection {
  int rank = 0;
  int device = -1;
  const Collective* collective = nullptr;
};

// NCCL connects at the group's first collective on a GPU, or at its creation if it is bound to one.
std::optional<Connection> unfinished_connection(const SharedGroup& group, int rank) {
  const int bound = group.created.at(rank)->device;
  for (const Collective* collective : group.queues.at(rank).known()) {
    if (collective->signature.op == trace::Op::kCreateGroup) {
      if (bound >= 0 && !collective->completed() && group.created.at(rank)->backend != "gloo")
        return Connection{rank, bound, collective};
    } else if (collective->signature.nccl) {
      if (!collective->completed())
        return Connection{rank, collective->device >= 0 ? collective->device : bound, collective};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Finding> check_duplicate_device(const Scene& scene) {
  if (scene.job().launch.share_gpu) return std::nullopt;
  for (const SharedGroup& group : scene.groups()) {
    std::map<std::string, std::vector<Connection>> by_gpu;
    for (const auto& [rank, created] : group.created) {
      if (scene[rank].gpus.empty()) continue;
      if (const auto connection = unfinished_connection(group, rank)) {
        by_gpu[uuid_of(scene[rank], connection->device)].push_back(*connection);
      }
    }
    for (const auto& [uuid, connections] : by_gpu) {
      if (uuid.empty() || connections.size() < 2) continue;
      // NCCL can be made to accept this, and then the call returns.
      const auto refused = [](const Connection& it) {
        return it.collective->failed || !it.collective->signature.nccl || it.collective->returned == 0;
      };
      // From PyTorch 2.15 a group picks each rank's GPU itself, and only a rank that uses another is refused.
      const auto failed = [](const Connection& it) { return it.collective->failed; };
      if (!std::ranges::all_of(connections, refused) && std::ranges::none_of(connections, failed)) continue;

      std::vector<int> ranks;
      Finding finding{Kind::kDuplicateDevice};
      for (const auto& [rank, device, collective] : connections) {
        ranks.push_back(rank);
        locate(finding, scene, rank, collective->site,
               fmt::format("used cuda:{} in {}", device, trace::name(collective->signature.op)));
      }
      for (const auto& [rank, device, collective] : connections) {
        for (const trace::Context& context : scene[rank].contexts) {
          if (context.device == device)
            locate(finding, scene, rank, context.site, fmt::format("first used cuda:{}", device));
        }
      }
      finding.message = fmt::format("{} of NCCL group \"{}\" are on the same GPU", describe_ranks(ranks), group.name);
      finding.notes.push_back(
          fmt::format("the GPU is {}, UUID {}", scene[ranks.front()].gpus.at(connections.front().device).name, uuid));
      finding.help = "select the rank's GPU from LOCAL_RANK before any model or group is built";
      if (2 * ranks.size() < group.ranks.size()) finding.ranks = ranks;
      finding.picture = draw_devices(scene, {uuid});
      finding.hangs = is_stuck(scene, ranks);
      return finding;
    }
  }
  return std::nullopt;
}

}  // namespace ranksan::checks
