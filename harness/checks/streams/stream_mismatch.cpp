#include <fmt/format.h>

#include <set>

#include "harness/checks/check.hpp"
#include "harness/checks/streams/wrapper_races.hpp"

namespace ranksan::checks {
namespace {

Stream stream_of(std::uint64_t handle) { return handle == 0 ? Stream::kDefault : Stream::kSide; }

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

/// `expected` are the streams of the process's forwards.
void measure_streams(const Process& process, std::set<std::uint64_t> expected, Measures& measures) {
  if (expected.empty()) return;
  measures["gradient_streams_compared"] += 1;
  if (!process.cupti) return;
  // Real NCCL makes the stream that it is called on wait for one of its own, and DDP's constructor calls it on the
  // side stream. So only a collective in backward tells which streams are NCCL's.
  constexpr int kReducing = trace::kInCollective | trace::kInBackward;
  for (const trace::StreamWait& wait : process.stream_waits) {
    if ((wait.flags & kReducing) == kReducing) expected.insert(wait.waiter);
  }
  std::int64_t &all = measures["backward_stream_waits"], &side = measures["backward_side_stream_waits"];
  for (const trace::StreamWait& wait : process.stream_waits) {
    if ((wait.flags & trace::kInBackward) == 0) continue;
    ++all;
    if ((wait.flags & trace::kInCollective) != 0) continue;
    side += expected.contains(wait.waiter) && expected.contains(wait.awaited) ? 0 : 1;
  }
}

class StreamMismatch : public Check {
 public:
  void take(const trace::Job&, const Process& process, const trace::Fact& fact) override {
    const auto* race = trace::detail_of<trace::StreamRace>(fact);
    if (race != nullptr && seen_[process].races.size() < trace::StreamRace::kMost)
      seen_[process].races.push_back(*race);
    const auto* streams = std::get_if<trace::GradientStream>(&fact);
    if (streams == nullptr) return;
    Seen& seen = seen_[process];
    seen.forward_streams.insert(streams->forward_stream);
    if (!seen.first_mismatch && streams->forward_stream != streams->accumulate_stream) seen.first_mismatch = *streams;
  }

  std::vector<Finding> findings(const Evidence& evidence) const override {
    const World& world = evidence.world;
    Finding finding{&kStreamMismatch};
    for (const int rank : world.ranks()) {
      const Process& process = world[rank];
      const auto& streams = seen_[process].first_mismatch;
      if (!streams || process.progress.backwards == 0) continue;
      if (finding.ranks.empty()) {
        const bool both_side = streams->forward_stream != 0 && streams->accumulate_stream != 0;
        finding.message = fmt::format("gradients are made on {} but accumulate on {}, where DDP was built",
                                      stream_name(streams->forward_stream),
                                      both_side ? "another" : stream_name(streams->accumulate_stream));
        finding.notes.push_back(fmt::format(
            "every backward waits across the two streams; the first parameter concerned is {}", streams->parameter));
        if (std::ranges::any_of(seen_[process].races,
                                [&](auto& it) { return is_of_wrapper(world.job(), process, it); }))
          finding.notes.emplace_back(
              "no wait orders DDP's first broadcast of the weights with their use, so they race too");
        finding.picture = draw_lanes(process, rank, *streams);
      }
      finding.ranks.push_back(rank);
      if (const auto model = process.models.find(streams->model); model != process.models.end()) {
        locate(finding, world, rank, model->second.site,
               {.role = "built the DDP wrapper on {stream}", .stream = stream_of(streams->accumulate_stream)});
      }
      locate(finding, world, rank, streams->site,
             {.role = "ran the forward on {stream}", .stream = stream_of(streams->forward_stream)});
    }
    if (finding.ranks.empty()) return {};
    // The first rank to get there is no more to blame than the others.
    if (std::ssize(finding.ranks) == world.size() || !world.over()) finding.ranks.clear();
    finding.help = "build DDP on the stream that trains";
    return {finding};
  }

  Coverage coverage(const World& world, Measures& measures) const override {
    for (const int rank : world.ranks()) measure_streams(world[rank], seen_[world[rank]].forward_streams, measures);
    return checked_by(measures, "gradient_streams_compared", "ranks whose streams were compared",
                      not_applicable("no DDP model trained on a GPU"));
  }

 private:
  struct Seen {
    std::set<std::uint64_t> forward_streams;
    std::optional<trace::GradientStream> first_mismatch;
    std::vector<trace::StreamRace> races;
  };
  PerProcess<Seen> seen_;
};

}  // namespace

const Kind kStreamMismatch{
    .name = "stream-mismatch",
    .severity = Severity::kWarning,
    .meaning = "Gradients accumulate on another stream than the one that makes them.",
    .explanation =
        "DDP keeps each parameter's AccumulateGrad node, and the node keeps the stream on which DDP was built. If\n"
        "training runs on another stream, every backward waits across the two, and graph capture breaks.",
    .help = "Build DDP on the stream that trains.",
    .measures = {"gradient_streams_compared", "backward_stream_waits", "backward_side_stream_waits"},
    .needs_peers = false};

std::unique_ptr<Check> make_stream_mismatch_check() { return std::make_unique<StreamMismatch>(); }

}  // namespace ranksan::checks
