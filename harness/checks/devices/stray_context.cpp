#include <fmt/format.h>

#include "harness/checks/check.hpp"
#include "harness/checks/devices/device_map.hpp"
#include "harness/model/devices.hpp"

namespace ranksan::checks {
namespace {

struct Stray {
  int rank = 0;
  const trace::Context* context = nullptr;
  int owner = 0;  ///< A rank that works on that GPU.
};

std::vector<Stray> stray_contexts(const World& world) {
  std::map<int, std::set<std::string>> working;
  std::map<std::string, int> owners;
  for (const int rank : world.ranks()) {
    working[rank] = working_gpus(world[rank]);
    for (const std::string& uuid : working[rank]) owners.try_emplace(uuid, rank);
  }
  std::vector<Stray> strays;
  for (const int rank : world.ranks()) {
    // Until a rank works somewhere, any of its contexts may turn out to be its own.
    if (working[rank].empty()) continue;
    for (const trace::Context& context : world[rank].contexts) {
      const auto owner = owners.find(uuid_of(world[rank], context.device));
      if (owner != owners.end() && !working[rank].contains(owner->first))
        strays.push_back({rank, &context, owner->second});
    }
  }
  return strays;
}

std::string describe_cost(const World& world, const std::vector<Stray>& strays) {
  std::vector<int> confirmed;
  std::uint64_t bytes = 0;
  for (const auto& [rank, context, owner] : strays) {
    const auto listed = world[rank].gpu_memory.find(uuid_of(world[rank], context->device));
    if (listed == world[rank].gpu_memory.end()) continue;
    if (confirmed.empty() || confirmed.back() != rank) confirmed.push_back(rank);
    bytes += listed->second;
  }
  if (confirmed.empty()) return "each such context takes memory from the rank that trains there";
  const bool is_virtual = world.job().launch.virtual_gpus > 0;
  return fmt::format(
      "{}NVML confirms it for {}, {}", is_virtual ? "the virtual " : "", describe_ranks(confirmed),
      bytes == 0 ? "but does not tell the cost in memory"
                 : fmt::format("at a {}cost of {} MiB of GPU memory", is_virtual ? "nominal " : "", bytes >> 20));
}

class StrayContext : public Check {
 public:
  std::vector<Finding> findings(const Evidence& evidence) const override {
    const World& world = evidence.world;
    const auto strays = stray_contexts(world);
    if (strays.empty()) return {};

    Finding finding{&kStrayContext};
    for (const auto& [rank, context, owner] : strays) {
      if (finding.ranks.empty() || finding.ranks.back() != rank) finding.ranks.push_back(rank);
      locate(finding, world, rank, context->site, {.role = "opened a context on {device}", .device = context->device});
    }
    for (const auto& [rank, context, owner] : strays) locate_caller(finding, world, rank, context->site);
    const Stray& first = strays.front();
    const bool on_one = std::ranges::all_of(strays, [&](const Stray& it) { return it.owner == first.owner; });
    finding.message = on_one
                          ? fmt::format("{} opened a CUDA context on cuda:{}, which is rank {}'s GPU",
                                        describe_ranks(finding.ranks), first.context->device, first.owner)
                          : fmt::format("{} opened CUDA contexts on other ranks' GPUs", describe_ranks(finding.ranks));
    finding.notes.push_back(describe_cost(world, strays));
    finding.help = "select the rank's GPU before this line, and bind the group to it (in Python, with device_id)";
    finding.picture = draw_devices(world, {});
    return {finding};
  }

  Coverage coverage(const World& world, Measures& measures) const override {
    std::vector<int> untraced;
    bool any_works = false, all_traced = true;
    for (const int rank : world.ranks()) {
      if (!world[rank].gpus.empty() && !world[rank].cupti_lost.empty()) untraced.push_back(rank);
      any_works = any_works || !working_gpus(world[rank]).empty();
      all_traced = all_traced && world[rank].cupti;
    }
    if (!untraced.empty()) {
      const std::string loss = fmt::format("on {} {}", describe_ranks(untraced), world[untraced.front()].cupti_lost);
      // A rank that CUPTI saw open its own context was traced through its set-up, where stray ones come from.
      const bool saw_set_up = std::ranges::none_of(untraced, [&](int rank) { return world[rank].contexts.empty(); });
      return saw_set_up ? checked("the contexts that were opened before " + loss)
                        : could_not_check("it needs CUPTI, but " + loss);
    }
    if (any_works && all_traced) {
      for (const int rank : world.ranks())
        keep_most(measures, "most_contexts_per_rank", std::ssize(world[rank].contexts));
      measures["contexts_on_other_gpus"] = std::ssize(stray_contexts(world));
    }
    return checked_by(measures, "most_contexts_per_rank", "most contexts on one rank",
                      (any_works ? could_not_check : not_applicable)("no rank worked on a GPU that CUPTI traced"));
  }
};

}  // namespace

const Kind kStrayContext{
    .name = "stray-context",
    .severity = Severity::kError,
    .meaning = "A rank opened a CUDA context on another rank's GPU and does not train there.",
    .explanation =
        "A context costs hundreds of megabytes, and with one from every rank GPU 0 runs out of memory first. CUDA\n"
        "opens one on the first call that needs it on the current device: a barrier before set_device, or a\n"
        "checkpoint loaded without map_location.",
    .help = "Select the device first, and pass it to init_process_group as device_id.",
    .measures = {"most_contexts_per_rank", "contexts_on_other_gpus"},
    .needs_own_gpus = true};

std::unique_ptr<Check> make_stray_context_check() { return std::make_unique<StrayContext>(); }

}  // namespace ranksan::checks
