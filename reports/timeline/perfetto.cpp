// perfetto.json: a process for each rank, and a thread for each depth of each lane.
#include <fmt/format.h>

#include <algorithm>

#include "reports/formats.hpp"
#include "reports/json.hpp"
#include "reports/stacks.hpp"
#include "reports/timeline/timeline.hpp"

namespace ranksan::reports {
namespace {

// Shared among the ranks. It bounds the time that a job's end waits for this file.
constexpr std::size_t kMostEvents = 200'000;
constexpr std::size_t kFewestEventsOfRank = 32;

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
      Json slice;
      slice["name"] = event.label();
      slice["cat"] = name(event.lane);
      slice["ph"] = "X";
      slice["pid"] = pid;
      slice["tid"] = threads.at({event.lane, event.depth});
      slice["ts"] = microseconds(event.began);
      slice["dur"] = microseconds(event.ended - event.began);
      slice["args"] = arguments(timeline, rank, event);
      add(slice);
    }
  }

  std::string document() const { return R"({"generator":"RankSan","traceEvents":[)" + events_ + "\n]}\n"; }

 private:
  Json arguments(const Timeline& timeline, int rank, const Event& event) {
    Json args;
    if (const trace::Kernel* kernel = event.kernel) {
      args = {{"device", kernel->device}, {"stream", kernel->stream}};
      if (kernel->bytes > 0) args["bytes"] = kernel->bytes;
      return args;
    }
    args["step"] = event.step;
    if (event.state != EventState::kDone) args["state"] = event.state == EventState::kFailed ? "failed" : "unfinished";
    if (const std::string& place = place_of(event.site()); !place.empty()) args["source"] = place;
    if (event.lane != Lane::kCollectives) return args;
    args["group"] = timeline.group_name(rank, *event.collective);
    args["sequence"] = event.collective->sequence;
    args["late_us"] = microseconds(timeline.lateness(rank, *event.collective));
    return args;
  }

  const std::string& place_of(trace::SiteId site) {
    const auto [found, is_new] = places_.try_emplace(site);
    const trace::Frame* frame = is_new ? user_frame(job_.stack(site)) : nullptr;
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
  int last_id_ = 0;  ///< Perfetto wants no thread id in two processes.
};

}  // namespace

std::string perfetto_json(const trace::Job& job) {
  const std::vector<trace::World> worlds = job.worlds();
  std::size_t traced = 0;
  for (const trace::World& world : worlds) traced += world.ranks.size() - std::ranges::count(world.ranks, nullptr);

  Exporter exporter(job);
  for (std::size_t index = 0; index < worlds.size(); ++index) {
    const Timeline timeline(job, worlds[index]);
    const std::string prefix = worlds.size() > 1 ? fmt::format("world {}, ", index + 1) : "";
    for (int rank = 0; rank < worlds[index].size(); ++rank) {
      if (worlds[index].ranks[rank] == nullptr) continue;
      exporter.add_rank(timeline, rank, fmt::format("{}rank {}", prefix, rank),
                        std::max(kMostEvents / traced, kFewestEventsOfRank));
    }
  }
  return exporter.document();
}

}  // namespace ranksan::reports
