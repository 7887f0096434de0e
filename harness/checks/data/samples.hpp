// The samples that the replicas of a model trained on, lined up by epoch and step.
#pragma once

#include <vector>

#include "harness/checks/check.hpp"

namespace ranksan::checks {

struct RankBatch {
  const trace::Samples* samples = nullptr;
  std::uint64_t all_inputs = 0;  ///< A hash of the rows of all of its step's forwards.

  const std::vector<std::uint64_t>& rows() const { return samples->rows; }
};
/// By rank, or by a loader's worker.
using StepBatches = std::map<int, RankBatch>;
/// Steps within which no sample should recur: of one epoch, and with every rank's batch.
using Window = std::vector<StepBatches>;
/// By the step's number. Most steps of a long run are absent, and so is a rank that has not come so far.
using Epoch = std::map<std::uint32_t, StepBatches>;
/// The batches of one of the forwards that a model runs in a step.
using Epochs = std::vector<Epoch>;

/// Null if the batch came from no loader that was seen.
const trace::Pass* pass_of(const Process& process, const trace::Samples& samples);

class SampleLog {
 public:
  void take(const trace::Job& job, const Process& process, const trace::Fact& fact);

  /// The last forward's comes first. An epoch is a pass of the loader, or the whole run where none was seen.
  std::vector<Epochs> training_samples(const World& world, const Replicas& replicas) const;
  /// Whether the process ran its backwards only to look at the gradients.
  bool never_updates(const Process& process) const;

 private:
  struct Log {
    /// By the count of earlier backwards. The probe records a number that grows as the logarithm of the steps.
    std::map<std::uint32_t, std::vector<trace::Samples>> steps;
    bool any_stepped = false;
    std::map<std::uint32_t, trace::SharedList<std::uint64_t>> first_digests;  ///< By model.
    std::optional<bool> weights_changed;
  };
  PerProcess<Log> logs_;
};

std::vector<Window> windows_of(const World& world, const Epochs& epochs, std::size_t ranks);
/// One rank's batches by the worker that gave them, where each worker has its own copy of an iterable dataset.
std::vector<Window> windows_of_workers(const World& world, const Epochs& epochs, int rank);

}  // namespace ranksan::checks
