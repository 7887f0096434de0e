#include "harness/probe/runtime/threads.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <mutex>
#include <vector>

#include "harness/probe/runtime/recorder.hpp"

namespace ranksan::probe {
namespace {

struct ThreadsState {
  std::mutex mutex;
  std::vector<pid_t> threads;
  std::int64_t tasks = 0;
  std::uint64_t recorded = 0;
};

void drop_ended(ThreadsState& state) {
  std::erase_if(state.threads, [](pid_t thread) { return tgkill(getpid(), thread, 0) != 0; });
}

}  // namespace

void add_thread(pid_t thread) {
  auto& state = per_process<ThreadsState>();
  const std::lock_guard lock(state.mutex);
  // Only a rank recounts, and any process may start threads without end.
  if (state.threads.size() == state.threads.capacity()) drop_ended(state);
  state.threads.push_back(thread);
}

void add_tasks(int change) {
  auto& state = per_process<ThreadsState>();
  const std::lock_guard lock(state.mutex);
  state.tasks = std::max<std::int64_t>(state.tasks + change, 0);
}

void recount_threads() {
  auto& state = per_process<ThreadsState>();
  const std::lock_guard lock(state.mutex);
  drop_ended(state);
  trace::Activity count{.type = trace::ActivityType::kThreads, .sequence = state.threads.size() + state.tasks};
  if (std::exchange(state.recorded, count.sequence) != count.sequence) record(count);
}

void forget_thread_count() {
  auto& state = per_process<ThreadsState>();
  const std::lock_guard lock(state.mutex);
  state.recorded = 0;
}

}  // namespace ranksan::probe
