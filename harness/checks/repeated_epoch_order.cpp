#include <fmt/format.h>

#include "harness/checks/checks.hpp"
#include "harness/checks/epochs.hpp"
#include "harness/checks/sites.hpp"

namespace ranksan::checks {
namespace {

constexpr int kLeastIndices = 8;  // Fewer could come out alike by chance.
constexpr std::size_t kMostEpochsDrawn = 32;

bool repeats(const std::vector<TrainedEpoch>& epochs) {
  const TrainedEpoch& first = epochs.front();
  const auto alike = [&](const TrainedEpoch& it) { return it.pass->shuffles && it.order->hash == first.order->hash; };
  if (first.order->indices < kLeastIndices || first.order->ascending || !std::ranges::all_of(epochs, alike))
    return false;
  // A trial run, such as a learning-rate search, is shorter than the epoch that follows it.
  return std::ranges::adjacent_find(epochs, [](const TrainedEpoch& a, const TrainedEpoch& b) {
           return a.steps == b.steps && a.steps > 1;
         }) != epochs.end();
}

}  // namespace

std::optional<Finding> check_repeated_epoch_order(const Scene& scene) {
  Finding finding{Kind::kRepeatedEpochOrder};
  for (const int rank : scene.ranks()) {
    for (const auto& [loader, epochs] : trained_epochs(scene, rank)) {
      if (!repeats(epochs)) continue;
      const trace::Pass& pass = *epochs.back().pass;
      if (finding.ranks.empty()) {
        const bool epoch_unset = pass.shards > 0 && pass.epoch == epochs.front().pass->epoch;
        finding.message = fmt::format("a shuffling sampler gave the same order in all {} epochs", epochs.size());
        if (epoch_unset) finding.notes.push_back(fmt::format("the sampler's epoch stayed {}", pass.epoch));
        finding.help = epoch_unset ? "call sampler.set_epoch(epoch) before each epoch"
                                   : "seed the sampler's generator once, not before each epoch";
        EpochOrders picture;
        for (const TrainedEpoch& epoch : epochs) {
          if (picture.epochs.size() < kMostEpochsDrawn)
            picture.epochs.push_back({epoch.pass->epoch, epoch.order->hash});
        }
        finding.picture = std::move(picture);
      }
      finding.ranks.push_back(rank);
      locate(finding, scene, rank, pass.site, "began an epoch");
      locate_loader(finding, scene, rank, pass.id);
      break;
    }
  }
  if (finding.ranks.empty()) return std::nullopt;
  if (std::ssize(finding.ranks) == scene.size() || !scene.over()) finding.ranks.clear();
  return finding;
}

}  // namespace ranksan::checks
