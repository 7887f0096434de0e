#include "harness/checks/epochs.hpp"

namespace ranksan::checks {

std::map<std::uint32_t, std::vector<TrainedEpoch>> trained_epochs(const Scene& scene, int rank) {
  const Process& process = scene[rank];
  // Two loaders may take turns, so a pass can come up more than once.
  std::map<std::uint32_t, std::uint32_t> steps;
  for (std::size_t i = 0; i < process.trained.size(); ++i) {
    const bool last = i + 1 == process.trained.size();
    const std::uint32_t end = last ? process.progress.backwards + 1 : process.trained[i + 1].progress.backwards;
    steps[process.trained[i].pass] += end - process.trained[i].progress.backwards;
  }
  if (!process.trained.empty() && !scene.over()) steps.erase(process.trained.back().pass);

  std::map<std::uint32_t, std::vector<TrainedEpoch>> by_loader;
  for (const auto& [id, count] : steps) {
    const auto pass = process.passes.find(id);
    const auto order = process.orders.find(id);
    if (pass == process.passes.end() || order == process.orders.end()) continue;
    by_loader[pass->second.loader].push_back({&pass->second, &order->second, count});
  }
  return by_loader;
}

}  // namespace ranksan::checks
