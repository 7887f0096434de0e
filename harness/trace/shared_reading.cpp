#include "harness/trace/shared_reading.hpp"

#include <algorithm>
#include <stdexcept>

#include "harness/trace/clocks.hpp"
#include "harness/trace/hash.hpp"
#include "harness/trace/trace_file.hpp"

namespace ranksan::trace {
namespace {

std::size_t records_of(const Process& process) {
  return process.collectives.size() + process.spans.size() + process.kernels.size() + process.stream_waits.size();
}

// The ring may have lost some that were kept.
template <typename Record>
void restore(std::deque<Record>& kept, const std::deque<Record>& in_ring) {
  std::deque<Record> all;
  std::ranges::set_union(kept, in_ring, std::back_inserter(all), {}, &Record::id, &Record::id);
  kept = std::move(all);
}

}  // namespace

void add_activities(Process& process, std::span<Activity> activities, const Node& node) {
  const Nanos end = node.end ? node.end->time : INT64_MAX;
  for (Activity& activity : activities) {
    shift(activity, node.clock);
    if (activity.time <= end) process.add(activity);
  }
}

std::optional<Fact> SharedReading::decode_unless_known(std::uint32_t type, std::span<const std::uint8_t> bytes) {
  static const std::size_t kSite = Fact(Site()).index(), kResolvedSite = Fact(ResolvedSite()).index();
  if (type != kSite && type != kResolvedSite) return decoder_.decode(type, bytes);
  const std::uint64_t hash = hash_bytes(bytes.data(), bytes.size(), type);
  if (sites_.contains(hash)) return std::nullopt;
  auto fact = decoder_.decode(type, bytes);
  sites_.insert(hash);
  return fact;
}

void SharedReading::bound(const Job& job, Process& process, const std::filesystem::path& path,
                          std::uint64_t activities) {
  const std::size_t window = job.window(process);
  if (window == Process::kWindow) return;
  const auto [found, is_new] = sources_.try_emplace(&process);
  Source& source = found->second;
  if (is_new) source.path = path;
  source.activities = activities;
  ledger_.enter(process);
  ledger_.note_departures(process);
  if (records_of(process) <= source.kept + window) return;
  thin(process, window, ledger_.marks_of(process));
  source.kept = records_of(process);
}

void SharedReading::recall(const Job& job) {
  for (Process* process : ledger_.take_recalls()) {
    Source& source = sources_.at(process);
    const TraceFile file(source.path);
    if (!file.has_sound_header()) continue;
    Process again;
    try {
      add_activities(again, file.activities(0, source.activities, ring_buffer), job.nodes[process->node]);
    } catch (const std::runtime_error&) {
      continue;  // The later histories still prove a disagreement, though without its line.
    }
    restore(process->collectives, again.collectives);
    restore(process->spans, again.spans);
    thin(*process, job.window(*process), ledger_.marks_of(*process));
    source.kept = records_of(*process);
  }
}

}  // namespace ranksan::trace
