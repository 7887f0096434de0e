// The shared memory that joins a communicator's ranks. A rank that waits sleeps on its own futex, its
// doorbell, which the others ring when they have changed something that it may be waiting for.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "operation.hpp"

namespace ranksan::vgpu {

inline constexpr size_t kSlotBytes = size_t{512} << 10;
inline constexpr size_t kChannelBytes = size_t{512} << 10;

// Fields that come in pairs are used in turn, so one barrier per round is enough: whoever passes the
// barrier of a round knows that all have finished reading the round before it.
struct RankState {
  struct Split {
    int color;
    int key;
  };

  alignas(64) std::atomic<uint32_t> doorbell;
  std::atomic<bool> taken;
  uint64_t host;
  int gpu;
  Split split[2];
  Signature signature[2];
  alignas(64) std::byte slot[2][kSlotBytes];
};

// A ring of bytes from one rank to another.
struct Channel {
  alignas(64) std::atomic<uint64_t> written;
  alignas(64) std::atomic<uint64_t> read;
  std::atomic<bool> receiver_connected;
  alignas(64) std::byte ring[kChannelBytes];
};

class Fabric {
 public:
  // Set-up has its own rounds: a split may happen on the host while collectives are still queued.
  enum Lane { kSetup, kData };

  Fabric(int rank, int size) : rank(rank), size(size) {}
  Fabric(const Fabric&) = delete;
  ~Fabric();

  void connect(uint64_t key);
  // Makes every wait of this rank, now or later, throw Aborted. Other ranks are not told, as in NCCL.
  void abort();

  RankState& rank_state(int owner) const;
  Channel& channel(int sender, int receiver) const;

  // Which of a pair of fields to write for the next round.
  int turn(Lane lane) const { return static_cast<int>(rounds_[lane] % 2); }
  // Says that this rank has written its fields. It may write the next ones only after await_round.
  void arrive(Lane lane);
  // Waits for all ranks to reach the last round that this one has, and returns which of a pair of fields to read.
  int await_round(Lane lane) const;
  int finish_round(Lane lane) {
    arrive(lane);
    return await_round(lane);
  }
  bool has_begun(Lane lane) const { return rounds_[lane] > 0; }

  void ring(int owner) const;

  template <class Condition>
  void wait_until(Condition&& done) const {
    while (true) {
      const uint32_t rings = rank_state(rank).doorbell;
      throw_if_aborted();
      if (done()) return;
      sleep(rings);
    }
  }

  const int rank;
  const int size;
  // The last collective returned without waiting for the other ranks.
  bool ran_ahead = false;

 private:
  size_t bytes() const;
  std::atomic<uint64_t>& arrivals(Lane lane) const;
  void throw_if_aborted() const;
  void sleep(uint32_t rings_seen) const;

  std::atomic<std::byte*> memory_ = nullptr;
  std::atomic<bool> aborted_ = false;
  uint64_t rounds_[2] = {};
};

}  // namespace ranksan::vgpu
