// Every collective is a series of rounds: each rank writes a piece into its slot, all meet, and each
// reads what it needs from the others' slots.
#include "collectives.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "reduction.hpp"

namespace ranksan::vgpu {
namespace {

// Below this, a second round costs more than every rank reducing everything.
constexpr size_t kShardedReductionBytes = size_t{32} << 10;

class Collective {
 public:
  Collective(Fabric& fabric, const Operation& operation)
      : fabric_(fabric),
        operation_(operation),
        signature_(operation.signature),
        element_(element_size(signature_.type)),
        bytes_(signature_.count * element_),
        is_root_(fabric.rank == signature_.root) {}

  void run() {
    const Kind kind = signature_.kind;
    if (std::exchange(fabric_.ran_ahead, false)) await_agreement();
    // As in NCCL, once the ranks are connected, a root does not wait for them to take what fits their buffers.
    if (kind == Kind::kBroadcast && is_root_ && bytes_ > 0 && bytes_ <= kSlotBytes && fabric_.has_begun(Fabric::kData))
      return broadcast_ahead();
    const bool piece_per_rank = kind == Kind::kReduceScatter || kind == Kind::kAllToAll || kind == Kind::kScatter;
    const size_t step = piece_per_rank ? kSlotBytes / fabric_.size / element_ * element_ : kSlotBytes;
    for (offset_ = 0; offset_ < bytes_; offset_ += step) {
      length_ = std::min(step, bytes_ - offset_);
      if (is_root_ || (kind != Kind::kBroadcast && kind != Kind::kScatter)) post(piece_per_rank ? fabric_.size : 1);
      meet();
      collect();
    }
  }

 private:
  std::byte* outbox() const { return fabric_.rank_state(fabric_.rank).slot[fabric_.turn(Fabric::kData)]; }
  const std::byte* inbox(int rank) const { return fabric_.rank_state(rank).slot[readable_]; }
  std::byte* target(int piece = 0) const { return operation_.target + piece * bytes_ + offset_; }

  void post(int pieces) const {
    for (int piece = 0; piece < pieces; ++piece) {
      std::memcpy(outbox() + piece * length_, operation_.source + piece * bytes_ + offset_, length_);
    }
    if (signature_.reduction == kPreMulSum) multiply(outbox(), pieces * length_ / element_, operation_.factor);
  }

  void arrive() {
    fabric_.rank_state(fabric_.rank).signature[fabric_.turn(Fabric::kData)] = signature_;
    fabric_.arrive(Fabric::kData);
  }

  void await_agreement() {
    readable_ = fabric_.await_round(Fabric::kData);
    const Signature& own = fabric_.rank_state(fabric_.rank).signature[readable_];
    for (int rank = 0; rank < fabric_.size; ++rank) {
      if (fabric_.rank_state(rank).signature[readable_] != own) fabric_.wait_until([] { return false; });
    }
  }

  void meet() {
    arrive();
    await_agreement();
  }

  void broadcast_ahead() {
    length_ = bytes_;
    readable_ = fabric_.turn(Fabric::kData);
    post(1);
    arrive();
    take_from_root(0);
    fabric_.ran_ahead = true;
  }

  void collect() {
    const size_t own_piece = fabric_.rank * length_;
    switch (signature_.kind) {
      case Kind::kAllReduce:
        return fabric_.size > 2 && length_ >= kShardedReductionBytes ? reduce_in_shards()
                                                                     : reduce_into(target(), 0, length_);
      case Kind::kReduce:
        if (is_root_) reduce_into(target(), 0, length_);
        return;
      case Kind::kReduceScatter:
        return reduce_into(target(), own_piece, length_);
      case Kind::kBroadcast:
        return take_from_root(0);
      case Kind::kScatter:
        return take_from_root(own_piece);
      case Kind::kAllGather:
        return take_from_all(0);
      case Kind::kGather:
        if (is_root_) take_from_all(0);
        return;
      case Kind::kAllToAll:
        return take_from_all(own_piece);
      case Kind::kSend:
      case Kind::kRecv:
        return;
    }
  }

  void take_from_root(size_t start) const {
    // Only the root of a broadcast may go without a target.
    if (operation_.target != nullptr) std::memcpy(target(), inbox(signature_.root) + start, length_);
  }

  void take_from_all(size_t start) const {
    for (int rank = 0; rank < fabric_.size; ++rank) std::memcpy(target(rank), inbox(rank) + start, length_);
  }

  void reduce_into(std::byte* result, size_t start, size_t length) const {
    std::vector<const std::byte*> sources(fabric_.size);
    for (int rank = 0; rank < fabric_.size; ++rank) sources[rank] = inbox(rank) + start;
    reduce(result, sources, length / element_, signature_.type, signature_.reduction);
  }

  void reduce_in_shards() {
    const auto start = [&](int rank) { return length_ / element_ * rank / fabric_.size * element_; };
    const auto length = [&](int rank) { return start(rank + 1) - start(rank); };
    reduce_into(outbox(), start(fabric_.rank), length(fabric_.rank));
    meet();
    for (int rank = 0; rank < fabric_.size; ++rank) std::memcpy(target() + start(rank), inbox(rank), length(rank));
  }

  Fabric& fabric_;
  const Operation& operation_;
  const Signature& signature_;
  const size_t element_;
  const size_t bytes_;
  const bool is_root_;
  // The part of the message that the current round carries.
  size_t offset_ = 0;
  size_t length_ = 0;
  int readable_ = 0;
};

}  // namespace

void run_collective(Fabric& fabric, const Operation& operation) { Collective(fabric, operation).run(); }

}  // namespace ranksan::vgpu
