#include "harness/probe/runtime/starvation.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <ctime>
#include <map>
#include <memory>
#include <vector>

#include "harness/os/descriptor.hpp"
#include "harness/probe/runtime/recorder.hpp"

namespace ranksan::probe {
namespace {

using trace::Nanos;

struct Times {
  Nanos ran = 0;
  Nanos queued = 0;
};

struct StarvationState {
  std::map<int, Times> threads;
  Nanos due = 0;
  std::atomic<Nanos> total = 0;
};

std::map<int, Times> read_threads() {
  std::map<int, Times> threads;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/task"), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    const int thread = std::atoi(entry->d_name);
    if (thread == 0) continue;
    const os::Descriptor file(
        open(("/proc/self/task/" + std::to_string(thread) + "/schedstat").c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 64> text{};
    if (Times times; read(file.get(), text.data(), text.size() - 1) > 0 &&
                     std::sscanf(text.data(), "%" SCNd64 " %" SCNd64, &times.ran, &times.queued) == 2)
      threads[thread] = times;
  }
  return threads;
}

Nanos own_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * trace::kSecond + time.tv_nsec;
}

}  // namespace

void measure_starvation() {
  auto& state = per_process<StarvationState>();
  if (trace::now() < state.due) return;
  const Nanos began = own_cpu_time();
  const auto before = std::exchange(state.threads, read_threads());
  std::vector<Times> changes;
  Nanos most = 0;
  for (const auto& [thread, times] : state.threads) {
    const auto known = before.find(thread);
    if (known == before.end()) continue;
    changes.push_back({times.ran - known->second.ran, times.queued - known->second.queued});
    most = std::max(most, changes.back().ran);
  }
  // A forward's thread runs half as long as its backward's. Those that only communicate run far less, and do not make
  // the rank late.
  for (const Times& change : changes) state.total += 4 * change.ran >= most ? std::max<Nanos>(change.queued, 0) : 0;
  state.due = trace::now() + 1000 * (own_cpu_time() - began);
}

Nanos starvation() { return per_process<StarvationState>().total; }

}  // namespace ranksan::probe
