#include "harness/probe/races/feed.hpp"

#include <set>
#include <string_view>

#include "harness/probe/cuda/cupti_tracer.hpp"
#include "harness/probe/training/steps.hpp"
#include "harness/trace/format/races.hpp"

namespace ranksan::probe::race {
namespace {

struct Reports {
  struct Origin {
    LocalSite site = 0;
    bool for_collectives = false;
  };
  std::mutex mutex;
  std::unordered_map<std::uint64_t, Origin> streams;
  std::set<std::pair<LocalSite, LocalSite>> pairs;
  std::atomic<std::uint64_t> accesses = 0;
  std::atomic<std::uint64_t> announced = 0;
};

trace::RacingAccess describe(const Access& access, bool on_host) {
  using trace::RacingAccess;
  std::string_view operation = access.label.operation;
  if (operation.starts_with("aten::")) operation.remove_prefix(operation.rfind(':') + 1);
  RacingAccess described{std::string(operation), access.writes, record_local_site(access.label.site),
                         RacingAccess::kHost};
  if (on_host) return described;
  const Stream stream = with_detector([&](Detector& it) { return it.order.stream(access.stamp.timeline); });
  auto& reports = per_process<Reports>();
  std::unique_lock lock(reports.mutex);
  const auto [site, for_collectives] = reports.streams[stream.handle];
  lock.unlock();
  described.stream = stream.handle;
  described.device = stream.device;
  described.on = stream.handle == Stream::kDefault ? RacingAccess::kDefault
                 : for_collectives                 ? RacingAccess::kNccl
                                                   : RacingAccess::kSide;
  if (!for_collectives) described.stream_site = record_local_site(site);
  return described;
}

}  // namespace

Label label_here(const char* operation) { return {operation, site_here(), InsideCollective::active()}; }

void check(std::span<const Use> uses, const Label& label, Stamp stamp) {
  std::vector<Race> found;
  with_detector([&](Detector& detector) {
    for (const auto& [region, writes, on_host] : uses) {
      const Access access{region, writes, label, stamp};
      std::ranges::move(on_host ? detector.access_on_host(access) : detector.access(access), std::back_inserter(found));
    }
  });
  for (const Race& race : found) report(race);
  auto& reports = per_process<Reports>();
  if (const std::uint64_t accesses = reports.accesses += uses.size(); accesses > 2 * reports.announced) {
    reports.announced = accesses;
    announce();
  }
}

void announce() {
  if (const std::uint64_t accesses = per_process<Reports>().accesses)
    record(trace::Detail(trace::RacesChecked{accesses}));
}

void forget() {
  with_detector([](Detector& detector) { detector = Detector(); });
  auto& reports = per_process<Reports>();
  const std::lock_guard lock(reports.mutex);
  reports.pairs.clear();
  reports.accesses = reports.announced = 0;
}

void report(const Race& race) {
  {
    auto& reports = per_process<Reports>();
    const std::lock_guard lock(reports.mutex);
    if (reports.pairs.size() == trace::StreamRace::kMost) return;
    if (!reports.pairs.emplace(race.earlier.label.site, race.later.label.site).second) return;
  }
  record(trace::Detail(trace::StreamRace{describe(race.earlier, false), describe(race.later, race.later_on_host),
                                         record_local_site(race.made.site), race.made.stream.handle, race.reused,
                                         progress().forwards}));
}

void describe_stream(std::uint64_t handle, LocalSite made, bool for_collectives) {
  auto& reports = per_process<Reports>();
  const std::lock_guard lock(reports.mutex);
  reports.streams[handle] = {made, for_collectives};
}

}  // namespace ranksan::probe::race
