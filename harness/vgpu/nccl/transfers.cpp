// A message is its signature and then its data, streamed through the channel of its two ranks. As in
// NCCL, the first send to a peer waits for that peer's first receive, which connects them; after that a
// send that fits the channel finishes before its receive begins.
#include "transfers.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

#include "reduction.hpp"

namespace ranksan::vgpu {
namespace {

size_t write_some(Channel& channel, const std::byte* source, size_t size) {
  const uint64_t written = channel.written;
  const size_t start = written % kChannelBytes;
  size = std::min({size, kChannelBytes - (written - channel.read), kChannelBytes - start});
  std::memcpy(channel.ring + start, source, size);
  channel.written = written + size;
  return size;
}

size_t read_some(Channel& channel, std::byte* target, size_t size) {
  const uint64_t read = channel.read;
  const size_t start = read % kChannelBytes;
  size = std::min({size, channel.written - read, kChannelBytes - start});
  std::memcpy(target, channel.ring + start, size);
  channel.read = read + size;
  return size;
}

class Transfer {
 public:
  explicit Transfer(const Operation& operation)
      : operation_(operation),
        expected_{Kind::kSend, operation.signature.type, operation.signature.count},
        total_(sizeof(Signature) + expected_.count * element_size(expected_.type)) {}

  bool done() const { return moved_ == total_; }

  // Moves what it can without waiting, and says whether that was anything.
  bool advance(const Fabric& fabric) {
    const bool changed = operation_.signature.kind == Kind::kSend
                             ? send(fabric.channel(fabric.rank, operation_.peer))
                             : receive(fabric.channel(operation_.peer, fabric.rank));
    if (changed) fabric.ring(operation_.peer);
    return changed;
  }

 private:
  bool send(Channel& channel) {
    if (!channel.receiver_connected) return false;
    const size_t before = moved_;
    if (moved_ < sizeof(Signature)) {
      moved_ +=
          write_some(channel, reinterpret_cast<const std::byte*>(&expected_) + moved_, sizeof(Signature) - moved_);
    }
    if (moved_ >= sizeof(Signature) && !done()) {
      moved_ += write_some(channel, operation_.source + (moved_ - sizeof(Signature)), total_ - moved_);
    }
    return moved_ != before;
  }

  bool receive(Channel& channel) {
    if (!channel.receiver_connected.exchange(true)) return true;
    const size_t before = moved_;
    if (moved_ < sizeof(Signature)) {
      moved_ += read_some(channel, reinterpret_cast<std::byte*>(&announced_) + moved_, sizeof(Signature) - moved_);
    }
    if (moved_ >= sizeof(Signature) && announced_ == expected_) {
      moved_ += read_some(channel, operation_.target + (moved_ - sizeof(Signature)), total_ - moved_);
    }
    return moved_ != before;
  }

  const Operation& operation_;
  const Signature expected_;
  const size_t total_;
  Signature announced_{};
  size_t moved_ = 0;
};

}  // namespace

void run_transfers(Fabric& fabric, std::span<const Operation> operations) {
  std::map<std::pair<Kind, int>, std::deque<Transfer>> lanes;
  for (const Operation& operation : operations) {
    if (operation.is_transfer()) lanes[{operation.signature.kind, operation.peer}].emplace_back(operation);
  }
  fabric.wait_until([&] {
    for (bool moved = true; moved;) {
      moved = false;
      for (auto& [key, lane] : lanes) {
        moved |= lane.front().advance(fabric);
        if (lane.front().done()) lane.pop_front();
      }
      std::erase_if(lanes, [](const auto& entry) { return entry.second.empty(); });
    }
    return lanes.empty();
  });
}

}  // namespace ranksan::vgpu
