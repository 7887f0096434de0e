#include "harness/checks/bench/plan.hpp"

#include <algorithm>
#include <random>
#include <set>
#include <stdexcept>
#include <tuple>
#include <utility>

namespace ranksan::checks::bench {
namespace {

using trace::Op;

constexpr int kMicrobatches = 2, kLayers = 20, kBuckets = 11;
static_assert(kMicrobatches * 2 * (kLayers + 2) + kBuckets + 1 == Plan::kCallsInStep);

}  // namespace

Plan::Plan(int ranks, int collectives, Fault fault, std::uint64_t seed)
    : ranks(ranks), fault(fault), stages_(ranks < 256 ? 4 : 8), stage_size_(ranks / stages_) {
  if (ranks < 128 || ranks % 64 != 0 || collectives < kCallsInStep)
    throw std::invalid_argument("the job needs 128 ranks or more, in multiples of 64, and 100 collectives or more");
  steps_ = (collectives + kCallsInStep - 1) / kCallsInStep;
  for (int stage = 0; stage < stages_; ++stage) calls_.push_back(calls_of_stage(stage));
  ticks_in_step_ = calls_.front().back().tick + 1;

  std::mt19937_64 random(seed);
  culprit = static_cast<int>(random() % ranks);
  // A job that hangs has completed all of its collectives first.
  const int step = hangs() ? steps_++ : static_cast<int>(random() % (steps_ / 8 + 1));
  do {
    place = step * kCallsInStep + static_cast<int>(random() % kCallsInStep);
  } while (!suits_fault(call_of(culprit, place)));
  if (fault == Fault::kSkippedGroup) place = 0;
  completed_.assign(ranks, steps_ * kCallsInStep);
  if (hangs()) spread_hang();
}

std::vector<Call> Plan::calls_of_stage(int stage) const {
  std::vector<Call> calls;
  int start = 0;
  const auto add_pass = [&](int direction, Line receive, Line compute, Line send) {
    int tick = start + (direction > 0 ? stage : stages_ - 1 - stage) * (kLayers + 1);
    // At the pipeline's ends, the embedding and the loss reduce in place of a message.
    const auto add_message = [&](Line line, Op op, int peer) {
      const bool exists = peer >= 0 && peer < stages_;
      calls.push_back(exists ? Call{tick++, Axis::kPipeline, line, op, peer} : Call{tick++, Axis::kTensor, compute});
    };
    add_message(receive, Op::kRecv, stage - direction);
    for (int layer = 0; layer < kLayers; ++layer) calls.push_back({tick++, Axis::kTensor, compute});
    add_message(send, Op::kSend, stage + direction);
    start += stages_ * (kLayers + 1) + 1;
  };
  for (int microbatch = 0; microbatch < kMicrobatches; ++microbatch) {
    add_pass(1, kReceive, kForward, kSend);
    add_pass(-1, kReceiveGradient, kBackward, kSendGradient);
  }
  for (int bucket = 0; bucket < kBuckets; ++bucket) calls.push_back({start++, Axis::kData, kUpdate});
  calls.push_back({start, Axis::kWorld, kLoss});
  return calls;
}

bool Plan::suits_fault(const Call& call) const {
  if (fault == Fault::kMessage) return call.op == Op::kSend;
  if (fault == Fault::kShape || fault == Fault::kCycle) return call.axis == Axis::kTensor;
  return (fault != Fault::kReduction && fault != Fault::kBarrier) || call.axis != Axis::kPipeline;
}

int Plan::groups_along(Axis axis) const {
  return axis == Axis::kWorld    ? 1
         : axis == Axis::kTensor ? ranks / kTensorSize
         : axis == Axis::kData   ? stages_ * kTensorSize
                                 : stage_size_;
}

int Plan::group_of(int rank, Axis axis) const {
  return axis == Axis::kWorld    ? 0
         : axis == Axis::kTensor ? rank / kTensorSize
         : axis == Axis::kData   ? stage_of(rank) * kTensorSize + rank % kTensorSize
                                 : rank % stage_size_;
}

std::vector<int> Plan::members(Axis axis, int group) const {
  const auto [first, stride] = axis == Axis::kData
                                   ? std::pair(group / kTensorSize * stage_size_ + group % kTensorSize, kTensorSize)
                               : axis == Axis::kPipeline ? std::pair(group, stage_size_)
                                                         : std::pair(group * kTensorSize, 1);
  std::vector<int> listed(ranks / groups_along(axis));
  for (int next = first; int& member : listed) member = std::exchange(next, next + stride);
  return listed;
}

// In the order of time, a rank sticks at its first call that needs a rank which has stuck.
void Plan::spread_hang() {
  std::vector<bool> stuck(ranks);
  std::set<std::pair<Axis, int>> broken;
  const auto stick = [&](int rank, int index) {
    stuck[rank] = true;
    completed_[rank] = index;
    for (const Axis axis : {Axis::kWorld, Axis::kTensor, Axis::kData}) broken.emplace(axis, group_of(rank, axis));
  };
  std::vector<std::tuple<int, int, int>> moments;
  for (int stage = 0; stage < stages_; ++stage) {
    for (int index = place - place % kCallsInStep; index < steps_ * kCallsInStep; ++index) {
      const int tick = tick_of(stage * stage_size_, index);
      if (tick >= tick_of(culprit, place)) moments.emplace_back(tick, stage, index);
    }
  }
  std::ranges::sort(moments);
  stick(culprit, place);
  for (const auto& [tick, stage, index] : moments) {
    for (int rank = stage * stage_size_; rank < (stage + 1) * stage_size_; ++rank) {
      const Call& call = call_of(rank, index);
      if (!stuck[rank] && (call.axis == Axis::kPipeline ? stuck[peer_of(rank, call)]
                                                        : broken.contains({call.axis, group_of(rank, call.axis)}))) {
        stick(rank, index);
      }
    }
  }
}

}  // namespace ranksan::checks::bench
