#include "harness/checks/devices.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ranksan::checks {

std::string uuid_of(const Process& process, int device) {
  const auto found = process.gpus.find(device);
  return found == process.gpus.end() ? "" : found->second.uuid;
}

std::set<std::string> working_gpus(const Process& process) {
  if (process.gpus.empty()) return {};
  std::set<int> devices;
  for (const auto& [id, model] : process.models) devices.insert(model.devices.begin(), model.devices.end());
  for (const auto& [id, group] : process.groups) devices.insert(group.device);
  for (const Collective& collective : process.collectives) devices.insert(collective.device);
  std::set<std::string> uuids;
  for (const int device : devices) uuids.insert(uuid_of(process, device));
  uuids.erase("");
  return uuids;
}

std::vector<StrayContext> stray_contexts(const Scene& scene) {
  std::map<int, std::set<std::string>> working;
  std::map<std::string, int> owners;
  for (const int rank : scene.ranks()) {
    working[rank] = working_gpus(scene[rank]);
    for (const std::string& uuid : working[rank]) owners.try_emplace(uuid, rank);
  }
  std::vector<StrayContext> strays;
  for (const int rank : scene.ranks()) {
    // Until a rank works somewhere, any of its contexts may turn out to be its own.
    if (working[rank].empty()) continue;
    for (const trace::Context& context : scene[rank].contexts) {
      const auto owner = owners.find(uuid_of(scene[rank], context.device));
      if (owner != owners.end() && !working[rank].contains(owner->first))
        strays.push_back({rank, &context, owner->second});
    }
  }
  return strays;
}

void explain_device_coverage(const trace::Job& job, const trace::World& world, std::vector<Coverage>& coverage) {
  std::vector<int> untraced;
  for (int rank = 0; rank < world.size(); ++rank) {
    const Process* process = world.ranks[rank];
    if (process != nullptr && !process->gpus.empty() && !process->cupti_lost.empty()) untraced.push_back(rank);
  }
  for (Coverage& check : coverage) {
    if (check.kind != Kind::kDuplicateDevice && check.kind != Kind::kStrayContext) continue;
    if (job.launch.share_gpu) {
      check = {check.kind, false, "not run, since --share-gpu puts every rank on one GPU"};
    } else if (check.kind == Kind::kStrayContext && !untraced.empty()) {
      check = {check.kind, false,
               fmt::format("it needs CUPTI, but on {} {}", describe_ranks(untraced),
                           world.ranks[untraced.front()]->cupti_lost)};
    }
  }
}

DeviceMap draw_devices(const Scene& scene, const std::set<std::string>& shared) {
  DeviceMap map;
  std::map<std::string, int> indices;
  for (const int rank : scene.ranks()) {
    const auto working = working_gpus(scene[rank]);
    for (const auto& [device, gpu] : scene[rank].gpus) {
      const auto [index, added] = indices.try_emplace(gpu.uuid, map.gpus.size());
      if (added) map.gpus.push_back(gpu);
      using Use = DeviceMap::Use;
      const Use use = !working.contains(gpu.uuid) ? Use::kStray
                      : shared.contains(gpu.uuid) ? Use::kShared
                                                  : Use::kTrains;
      map.entries.push_back({rank, index->second, use});
    }
  }
  return map;
}

}  // namespace ranksan::checks
