#include <fmt/format.h>

#include <set>

#include "harness/checks/checks.hpp"
#include "harness/checks/sites.hpp"

namespace ranksan::checks {
namespace {

std::string stream_name(std::uint64_t handle) { return handle == 0 ? "the default stream" : "a side stream"; }

StreamLanes draw_lanes(const Process& process, int rank, const trace::GradientStream& streams) {
  const auto lane_name = [](std::uint64_t handle) { return handle == 0 ? "default stream" : "side stream"; };
  StreamLanes picture{rank};
  picture.lanes = {{lane_name(streams.forward_stream), "forward and backward"},
                   {lane_name(streams.accumulate_stream), "gradient accumulation"}};
  std::map<std::uint64_t, int> lanes = {{streams.forward_stream, 0}, {streams.accumulate_stream, 1}};
  for (const trace::StreamWait& wait : process.stream_waits) {
    const bool for_collective = (wait.flags & trace::kInCollective) != 0 && (wait.flags & trace::kInBackward) != 0;
    // NCCL has further streams of its own, which wait only for the first.
    const bool follows_training = wait.awaited == streams.forward_stream || wait.awaited == streams.accumulate_stream;
    if (for_collective && follows_training && lanes.try_emplace(wait.waiter, picture.lanes.size()).second) {
      picture.lanes.push_back({"NCCL's stream", "collectives"});
    }
  }
  std::map<std::pair<int, int>, int> counts;
  for (const trace::StreamWait& wait : process.stream_waits) {
    if ((wait.flags & trace::kInBackward) == 0 || !lanes.contains(wait.waiter) || !lanes.contains(wait.awaited))
      continue;
    ++counts[{lanes[wait.waiter], lanes[wait.awaited]}];
  }
  for (const auto& [ends, count] : counts)
    picture.waits.push_back({ends.first, ends.second, count, ends.first + ends.second == 1});
  return picture;
}

}  // namespace

std::optional<Finding> check_stream_mismatch(const Scene& scene) {
  Finding finding{Kind::kStreamMismatch};
  for (const int rank : scene.ranks()) {
    const Process& process = scene[rank];
    const auto streams = std::ranges::find_if(process.gradient_streams, [](const trace::GradientStream& it) {
      return it.forward_stream != it.accumulate_stream;
    });
    if (streams == process.gradient_streams.end() || process.progress.backwards == 0) continue;
    if (finding.ranks.empty()) {
      const bool both_side = streams->forward_stream != 0 && streams->accumulate_stream != 0;
      finding.message = fmt::format("gradients are made on {} but accumulate on {}, where DDP was built",
                                    stream_name(streams->forward_stream),
                                    both_side ? "another" : stream_name(streams->accumulate_stream));
      finding.notes.push_back(fmt::format(
          "every backward waits across the two streams; the first parameter concerned is {}", streams->parameter));
      finding.picture = draw_lanes(process, rank, *streams);
    }
    finding.ranks.push_back(rank);
    if (const auto model = process.models.find(streams->model); model != process.models.end()) {
      locate(finding, scene, rank, model->second.site,
             "built the DDP wrapper on " + stream_name(streams->accumulate_stream));
    }
    locate(finding, scene, rank, streams->site, "ran the forward on " + stream_name(streams->forward_stream));
  }
  if (finding.ranks.empty()) return std::nullopt;
  // The first rank to get there is no more to blame than the others.
  if (std::ssize(finding.ranks) == scene.size() || !scene.over()) finding.ranks.clear();
  finding.help = "build DDP on the stream that trains";
  return finding;
}

}  // namespace ranksan::checks
