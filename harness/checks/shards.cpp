#include "harness/checks/shards.hpp"

namespace ranksan::checks {

std::vector<Epoch> training_samples(const Scene& scene, const Replicas& replicas) {
  std::vector<Epoch> epochs;
  for (const auto& [rank, model] : replicas) {
    std::map<std::uint32_t, const trace::Samples*> by_backward;
    for (const trace::Samples& samples : scene[rank].samples) {
      if (samples.model == model->id && samples.progress.backwards < scene[rank].progress.backwards) {
        by_backward[samples.progress.backwards] = &samples;
      }
    }
    std::size_t epoch = 0, step = 0;
    const trace::Samples* previous = nullptr;
    for (const auto& [backward, samples] : by_backward) {
      if (previous != nullptr && samples->progress.pass != previous->progress.pass) {
        ++epoch;
        step = 0;
      }
      if (epoch == epochs.size()) epochs.emplace_back();
      if (step == epochs[epoch].size()) epochs[epoch].emplace_back();
      epochs[epoch][step++][rank] = previous = samples;
    }
  }
  return epochs;
}

}  // namespace ranksan::checks
