// The process's detector, behind a lock, and what the hooks that feed it share.
#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "harness/probe/races/races.hpp"
#include "harness/probe/runtime/call_site.hpp"
#include "harness/races/detector.hpp"

namespace ranksan::probe::race {

using namespace races;

struct Feed {
  std::mutex mutex;
  Detector detector;
  std::atomic<bool> has_pinned = false;  ///< Until then, the CPU's operators need no look.
  std::atomic<bool> captures = false;    ///< A graph is being captured, so work that is issued does not run.
};

/// False before `start`, and after a failure: a detector that has missed one wait would report false races.
inline std::atomic<bool> checking = false;
inline bool is_checking() { return checking.load(std::memory_order_relaxed) && recording(); }

/// Like `guarded`, but a failure ends the checking.
template <typename Function>
auto while_checking(Function&& function) noexcept -> decltype(function()) {
  try {
    if (is_checking()) return function();
  } catch (const std::exception& error) {
    checking = false;
    record_failure(kRaces, error.what());
  }
  return decltype(function())();
}

/// `use` must not record, or call CUDA or libtorch.
auto with_detector(auto use) {
  Feed& feed = per_process<Feed>();
  const std::lock_guard lock(feed.mutex);
  return use(feed.detector);
}

/// The operator that the calling thread is in. One that has a kernel stands for all that is done inside it.
struct Running {
  const char* operation = nullptr;
  LocalSite site = 0;
  bool is_kernel = false;
};
inline thread_local Running running;

inline LocalSite site_here() { return running.operation != nullptr ? running.site : current_local_site(); }
/// Describes an access that the calling thread makes now.
Label label_here(const char* operation);

struct Use {
  Region region;
  bool writes = false;
  bool on_host = false;
};
/// Checks the uses of one piece of work, and records the races.
void check(std::span<const Use> uses, const Label& label, Stamp stamp);
void report(const Race& race);

/// What a finding says of a stream.
void describe_stream(std::uint64_t handle, LocalSite made, bool for_collectives);

/// Ordinals that share a GPU share its default stream too.
inline Stream stream_at(const void* handle, int ordinal) {
  static const bool kShared = std::getenv("RANKSAN_SHARED_GPU") != nullptr;
  return {reinterpret_cast<std::uint64_t>(handle), kShared ? 0 : ordinal};
}

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

}  // namespace ranksan::probe::race
