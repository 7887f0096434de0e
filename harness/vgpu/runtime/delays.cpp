#include "delays.hpp"

#include <algorithm>
#include <random>
#include <vector>

#include "machine.hpp"
#include "system.hpp"

namespace ranksan::vgpu {
namespace {

// How long work that needs another rank is waited for without need, and how long it is held while nothing happens. It
// is well below the second after which sends that do not finish count as a deadlock.
constexpr std::chrono::milliseconds kPatience{250};
// An allocator asks once for each allocation, and should not hurry a stream. A loop that polls asks without end.
constexpr int kQueriesBeforeRunning = 64;

struct Delayed {
  std::weak_ptr<Stream> stream;
  uint64_t owed = 0;
  int queries = 0;
};

struct Delays {
  std::mutex mutex;
  std::vector<Delayed> streams;  // In the order of their creation.
  std::mt19937 random{static_cast<uint32_t>(machine().stream_seed)};

  Delayed& of(const Marker& marker) {
    return *std::ranges::find(streams, marker.stream, [](const Delayed& it) { return it.stream.lock(); });
  }
};

Delays& delays() {
  static auto& all = *new Delays;
  return all;
}

// The host may be waiting for another rank by other means, such as Gloo or a file.
void run_what_is_owed() {
  for (uint64_t before = 0;; std::this_thread::sleep_for(kPatience)) {
    std::vector<Marker> owed;
    uint64_t activity = 0;
    bool computing = false;
    {
      const std::lock_guard lock(delays().mutex);
      for (const Delayed& delayed : delays().streams) {
        const auto stream = delayed.stream.lock();
        if (!stream) continue;
        owed.push_back({stream, delayed.owed});
        activity += stream->activity();
        computing |= stream->computing();
      }
    }
    if (std::exchange(before, activity) != activity || computing) continue;
    for (const Marker& marker : owed) marker.release();
  }
}

}  // namespace

void delay(const std::shared_ptr<Stream>& stream) {
  if (machine().stream_seed == 0) return;
  stream->hold();
  const std::lock_guard lock(delays().mutex);
  std::erase_if(delays().streams, [](const Delayed& it) { return it.stream.expired(); });
  delays().streams.push_back({stream});
}

void wait_on_host(const Marker& marker) {
  if (machine().stream_seed == 0) return marker.wait();
  std::vector<Marker> first;
  {
    const std::lock_guard lock(delays().mutex);
    for (const Delayed& delayed : delays().streams) {
      const auto stream = delayed.stream.lock();
      const bool picked = delays().random() % 2 == 0;
      if (picked && stream && stream != marker.stream && !stream->idle()) first.push_back(stream->end());
    }
  }
  for (const Marker& end : first) end.wait_while_moving(kPatience);
  marker.wait();
}

bool query(const Marker& marker) {
  if (machine().stream_seed == 0 || marker.reached()) return marker.reached();
  owe(marker);
  // Watchdogs ask by the clock, which would make the order a matter of timing.
  if (!Stream::has_enqueued) return false;
  {
    const std::lock_guard lock(delays().mutex);
    if (++delays().of(marker).queries % kQueriesBeforeRunning != 0) return false;
  }
  marker.wait_while_moving(kPatience);
  return marker.reached();
}

void owe(const Marker& marker) {
  if (machine().stream_seed == 0) return;
  static const bool started [[maybe_unused]] = (background_thread("vgpu-delays", run_what_is_owed).detach(), true);
  const std::lock_guard lock(delays().mutex);
  uint64_t& owed = delays().of(marker).owed;
  owed = std::max(owed, marker.position);
}

}  // namespace ranksan::vgpu
