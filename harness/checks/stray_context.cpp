#include <fmt/format.h>

#include "harness/checks/checks.hpp"
#include "harness/checks/devices.hpp"
#include "harness/checks/sites.hpp"

namespace ranksan::checks {

std::optional<Finding> check_stray_context(const Scene& scene) {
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
  finding.notes.emplace_back("each such context takes memory from the rank that trains there");
  finding.help = "select the rank's GPU before this line, and bind the group to it (in Python, with device_id)";
  finding.picture = draw_devices(scene, {});
  return finding;
}

}  // namespace ranksan::checks
