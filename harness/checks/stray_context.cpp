#include <fmt/format.h>

#include "harness/checks/checks.hpp"
#include "harness/checks/devices.hpp"
#include "harness/checks/sites.hpp"

namespace ranksan::checks {
namespace {

std::string describe_cost(const Scene& scene, const std::vector<StrayContext>& strays) {
  std::vector<int> confirmed;
  std::uint64_t bytes = 0;
  for (const auto& [rank, context, owner] : strays) {
    const auto listed = scene[rank].gpu_memory.find(uuid_of(scene[rank], context->device));
    if (listed == scene[rank].gpu_memory.end()) continue;
    if (confirmed.empty() || confirmed.back() != rank) confirmed.push_back(rank);
    bytes += listed->second;
  }
  if (confirmed.empty()) return "each such context takes memory from the rank that trains there";
  const bool is_virtual = scene.job().launch.virtual_gpus > 0;
  return fmt::format(
      "{}NVML confirms it for {}, {}", is_virtual ? "the virtual " : "", describe_ranks(confirmed),
      bytes == 0 ? "but does not tell the cost in memory"
                 : fmt::format("at a {}cost of {} MiB of GPU memory", is_virtual ? "nominal " : "", bytes >> 20));
}

}  // namespace

std::optional<Finding> check_stray_context(const Scene& scene) {
  if (scene.job().launch.share_gpu) return std::nullopt;
  const auto strays = stray_contexts(scene);
  if (strays.empty()) return std::nullopt;

  Finding finding{Kind::kStrayContext};
  for (const auto& [rank, context, owner] : strays) {
    if (finding.ranks.empty() || finding.ranks.back() != rank) finding.ranks.push_back(rank);
    locate(finding, scene, rank, context->site, fmt::format("opened a context on cuda:{}", context->device));
  }
  for (const auto& [rank, context, owner] : strays) locate_caller(finding, scene, rank, context->site);
  finding.message = fmt::format("{} opened a CUDA context on cuda:{}, which is rank {}'s GPU",
                                describe_ranks(finding.ranks), strays.front().context->device, strays.front().owner);
  finding.notes.push_back(describe_cost(scene, strays));
  finding.help = "select the rank's GPU before this line, and bind the group to it (in Python, with device_id)";
  finding.picture = draw_devices(scene, {});
  return finding;
}

}  // namespace ranksan::checks
