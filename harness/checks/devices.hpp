// Which physical GPUs a rank uses. Ordinals differ from process to process, so GPUs go by UUID.
#pragma once

#include <set>
#include <string>

#include "harness/checks/finding.hpp"
#include "harness/checks/scene.hpp"

namespace ranksan::checks {

/// Empty if it is not known.
std::string uuid_of(const Process& process, int device);
/// The GPUs that hold the rank's models or the tensors of its collectives.
std::set<std::string> working_gpus(const Process& process);

struct StrayContext {
  int rank = 0;
  const trace::Context* context = nullptr;
  int owner = 0;  ///< A rank that works on that GPU.
};
std::vector<StrayContext> stray_contexts(const Scene& scene);

/// Says why the two device checks did not run, where the cause is a shared GPU or the loss of CUPTI.
void explain_device_coverage(const trace::Job& job, const trace::World& world, std::vector<Coverage>& coverage);

/// Each rank's GPUs. Those in `shared` are marked as such.
DeviceMap draw_devices(const Scene& scene, const std::set<std::string>& shared);

}  // namespace ranksan::checks
