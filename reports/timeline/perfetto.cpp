// perfetto.json: a process for each rank, and a thread for each depth of each lane.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/model/sites.hpp"
#include "reports/formats.hpp"
#include "reports/json.hpp"
#include "reports/stacks.hpp"
#include "reports/timeline/timeline.hpp"

namespace ranksan::reports {
namespace {

// Shared among the ranks. It bounds the time that a job's end waits for this file.
constexpr std::size_t kMostPerfettoEvents = 200'000;
constexpr std::size_t kFewestEventsOfRank = 32;
constexpr std::size_t kMostRanks = 256;  // Of a world. No viewer shows more in a way that helps.

// A JSON value for each of so many events would take longer than judging the job.
constexpr std::string_view kSlice =
    ",\n"
    R"({{"name":{},"cat":"{}","ph":"X","pid":{},"tid":{},"ts":{},"dur":{},"args":{{{}}}}})";

double microseconds(trace::Nanos time) { return static_cast<double>(time) / 1000; }

/// Events are written one by one, since all of them as a tree would take ten times the file's size in memory.
class Exporter {
 public:
  explicit Exporter(const trace::Job& job) : job_(job) {}

  void add_rank(const Timeline& timeline, int rank, const std::string& title, std::size_t most) {
    const int pid = ++last_id_;
    add_metadata("process_name", pid, pid, {{"name", title}});
    add_metadata("process_sort_index", pid, pid, {{"sort_index", pid}});

    const auto [events, whole_since] = timeline.events_of(rank, most);
    std::map<std::pair<Lane, int>, int> threads;
    for (const Event& event : events) threads[{event.lane, event.depth}];
    for (auto& [track, tid] : threads) {
      tid = ++last_id_;
      add_metadata("thread_name", pid, tid, {{"name", name(track.first)}});
    }
    if (whole_since > 0) {
      add({{"name", "earlier events are missing"},
           {"ph", "i"},
           {"s", "p"},
           {"pid", pid},
           {"tid", pid},
           {"ts", microseconds(whole_since)}});
    }
    for (const Event& event : events) {
      fmt::format_to(std::back_inserter(events_), kSlice, json_text(event.label()), name(event.lane), pid,
                     threads.at({event.lane, event.depth}), microseconds(event.began),
                     microseconds(event.ended - event.began), arguments(timeline, rank, event));
    }
  }

  std::string document(std::size_t omitted_ranks) const {
    return fmt::format(R"({{"generator":"RankSan","omittedRanks":{},"traceEvents":[{}{})", omitted_ranks, events_,
                       "\n]}\n");
  }

 private:
  std::string arguments(const Timeline& timeline, int rank, const Event& event) {
    if (const trace::Kernel* kernel = event.kernel) {
      return fmt::format(R"("device":{},"stream":{})", kernel->device, kernel->stream) +
             (kernel->bytes > 0 ? fmt::format(R"(,"bytes":{})", kernel->bytes) : "");
    }
    std::string args = fmt::format(R"("step":{})", event.step);
    if (event.state != EventState::kDone)
      args += event.state == EventState::kFailed ? R"(,"state":"failed")" : R"(,"state":"unfinished")";
    if (const std::string& place = place_of(event.site()); !place.empty()) args += R"(,"source":)" + json_text(place);
    if (event.lane != Lane::kCollectives) return args;
    return fmt::format(R"({},"group":{},"sequence":{},"late_us":{})", args,
                       json_text(timeline.group_name(rank, *event.collective)), event.collective->sequence,
                       microseconds(timeline.arrivals().lateness(rank, *event.collective)));
  }

  const std::string& json_text(const std::string& text) {
    const auto [found, is_new] = texts_.try_emplace(text);
    if (is_new) found->second = dump(text);
    return found->second;
  }

  const std::string& place_of(trace::SiteId site) {
    const auto [found, is_new] = places_.try_emplace(site);
    const trace::Frame* frame = is_new ? model::user_frame(job_.stack(site)) : nullptr;
    if (frame != nullptr) found->second = describe_place(*frame, job_.launch.directory);
    return found->second;
  }

  void add_metadata(const char* what, int pid, int tid, const Json& args) {
    add({{"name", what}, {"ph", "M"}, {"pid", pid}, {"tid", tid}, {"args", args}});
  }

  void add(const Json& event) { events_.append(events_.empty() ? "\n" : ",\n").append(dump(event)); }

  const trace::Job& job_;
  std::string events_;
  std::unordered_map<trace::SiteId, std::string> places_;
  std::unordered_map<std::string, std::string> texts_;
  int last_id_ = 0;  ///< Perfetto wants no thread id in two processes.
};

/// The `wanted` ones, and the lowest of the rest.
std::set<int> exported_ranks(const trace::RankTable& world, const std::vector<int>& wanted) {
  std::set<int> ranks;
  const auto add = [&](int rank) {
    if (ranks.size() < kMostRanks && rank >= 0 && rank < world.size() && world.ranks[rank] != nullptr)
      ranks.insert(rank);
  };
  std::ranges::for_each(wanted, add);
  for (int rank = 0; rank < world.size(); ++rank) add(rank);
  return ranks;
}

}  // namespace

std::string perfetto_json(const trace::Job& job, const std::vector<findings::Finding>& findings) {
  std::vector<int> wanted;
  for (const findings::Finding& finding : findings) {
    for (const findings::Side& side : finding.sides) {
      if (!side.ranks.empty()) wanted.push_back(side.ranks.front());
    }
    wanted.insert(wanted.end(), finding.ranks.begin(), finding.ranks.end());
  }
  const std::vector<trace::RankTable> worlds = job.worlds();
  std::size_t traced = 0, exported = 0;
  for (const trace::RankTable& world : worlds) {
    const std::size_t count = world.ranks.size() - std::ranges::count(world.ranks, nullptr);
    traced += count;
    exported += std::min(count, kMostRanks);
  }

  Exporter exporter(job);
  for (std::size_t index = 0; index < worlds.size(); ++index) {
    const Timeline timeline(job, worlds[index]);
    const std::string prefix = worlds.size() > 1 ? fmt::format("world {}, ", index + 1) : "";
    for (const int rank : exported_ranks(worlds[index], wanted)) {
      exporter.add_rank(timeline, rank, fmt::format("{}rank {}", prefix, rank),
                        std::max(kMostPerfettoEvents / exported, kFewestEventsOfRank));
    }
  }
  return exporter.document(traced - exported);
}

}  // namespace ranksan::reports
