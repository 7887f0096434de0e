#include "fabric.hpp"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <climits>

#include "error.hpp"
#include "rendezvous.hpp"

namespace ranksan::vgpu {
namespace {

// The memory is a Header, a RankState for each rank and a Channel for each ordered pair. Zero is the initial
// state of all, and most pages are never touched.
struct alignas(64) Header {
  std::atomic<uint64_t> arrivals[2];
};

}  // namespace

Fabric::~Fabric() {
  if (memory_ != nullptr) munmap(memory_, bytes());
}

size_t Fabric::bytes() const { return sizeof(Header) + size * sizeof(RankState) + size * sizeof(Channel) * size; }

void Fabric::connect(uint64_t key) {
  const Descriptor file = share_memory(key, size, bytes(), aborted_);
  void* memory = mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file.get(), 0);
  if (memory == MAP_FAILED) fail_system_call("mmap");
  memory_ = static_cast<std::byte*>(memory);
}

void Fabric::abort() {
  aborted_ = true;
  if (memory_ != nullptr) ring(rank);
}

RankState& Fabric::rank_state(int owner) const { return reinterpret_cast<RankState*>(memory_ + sizeof(Header))[owner]; }

Channel& Fabric::channel(int sender, int receiver) const {
  return reinterpret_cast<Channel*>(memory_ + sizeof(Header) + size * sizeof(RankState))[sender * size + receiver];
}

std::atomic<uint64_t>& Fabric::arrivals(Lane lane) const {
  return reinterpret_cast<Header*>(memory_.load())->arrivals[lane];
}

void Fabric::arrive(Lane lane) {
  throw_if_aborted();
  if (++arrivals(lane) != ++rounds_[lane] * size) return;
  for (int other = 0; other < size; ++other) {
    if (other != rank) ring(other);
  }
}

int Fabric::await_round(Lane lane) const {
  wait_until([&] { return arrivals(lane) >= rounds_[lane] * size; });
  return 1 - turn(lane);
}

// std::atomic's own wait and notify do not cross processes.
void Fabric::ring(int owner) const {
  ++rank_state(owner).doorbell;
  syscall(SYS_futex, &rank_state(owner).doorbell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Fabric::sleep(uint32_t rings_seen) const {
  syscall(SYS_futex, &rank_state(rank).doorbell, FUTEX_WAIT, rings_seen, nullptr, nullptr, 0);
}

void Fabric::throw_if_aborted() const {
  if (aborted_) throw Aborted{};
}

}  // namespace ranksan::vgpu
