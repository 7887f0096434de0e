#include "harness/probe/recorder.hpp"

#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "harness/probe/notes.hpp"
#include "harness/trace/hash.hpp"
#include "harness/trace/writer.hpp"

namespace ranksan::probe {
namespace {

constexpr std::size_t kMostSites = 4096;

struct State {
  std::mutex mutex;
  std::string folder;
  std::string python_library;
  std::unique_ptr<trace::Writer> writer;
  std::unordered_map<trace::SiteId, trace::Stack> sites;
  std::uint64_t last_id = 0;
};

enum class Mode { kOff, kRecording, kForked };
std::atomic<Mode> mode = Mode::kOff;
std::atomic<trace::FatalSignal*> signal_slot = nullptr;

std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Where ptrace is restricted, this lets the supervisor and its py-spy take stacks. A child does not inherit it.
void allow_inspection() {
  static const int supervisor = integer_from_environment("RANKSAN_SUPERVISOR", 0);
  if (supervisor > 0) prctl(PR_SET_PTRACER, supervisor);
}

trace::Writer& writer(State& state) {
  if (state.writer) return *state.writer;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const trace::Start start{.time = trace::now(),
                           .pid = getpid(),
                           .parent = getppid(),
                           .host = host.data(),
                           .torch_version = RANKSAN_TORCH_VERSION,
                           .python_library = state.python_library,
                           .rank = integer_from_environment("RANK", trace::kNoRank),
                           .world_size = integer_from_environment("WORLD_SIZE", 0),
                           .rendezvous = rendezvous_from_environment()};
  const std::string name = std::to_string(start.pid) + "-" + std::to_string(start.time);
  state.writer = std::make_unique<trace::Writer>(state.folder + "/" + name + std::string(trace::kExtension));
  state.writer->write(start);
  for (const auto& [id, frames] : state.sites) state.writer->write(trace::Site{id, frames});
  signal_slot = &state.writer->fatal_signal();
  return *state.writer;
}

template <typename Event>
void write(State& state, const Event& event) {
  if (!recording()) return;
  writer(state).write(event);
  if (state.writer->stopped()) mode = Mode::kOff;
}

// The child shares the parent's mapping, and must never write to it.
void leave_parents_trace() {
  auto& state = immortal<State>();
  if (mode == Mode::kRecording) mode = Mode::kForked;
  signal_slot = nullptr;
  state.writer.reset();
  state.mutex.unlock();
  allow_inspection();
}

}  // namespace

void start_recording(std::string folder, std::string python_library) {
  auto& state = immortal<State>();
  state.folder = std::move(folder);
  state.python_library = std::move(python_library);
  pthread_atfork([] { immortal<State>().mutex.lock(); }, [] { immortal<State>().mutex.unlock(); }, leave_parents_trace);
  allow_inspection();
  mode = Mode::kRecording;
  // A rank that stalls or crashes before its first event must be found all the same.
  if (std::getenv("RANK") != nullptr) {
    guarded([&] {
      const std::lock_guard lock(state.mutex);
      writer(state);
    });
  }
}

bool recording() { return mode.load(std::memory_order_relaxed) == Mode::kRecording; }

void resume_after_fork() {
  Mode forked = Mode::kForked;
  mode.compare_exchange_strong(forked, Mode::kRecording);
}

void stop_recording(std::string_view reason) noexcept {
  if (mode.exchange(Mode::kOff) == Mode::kOff) return;
  auto& state = immortal<State>();
  const std::lock_guard lock(state.mutex);
  reason = reason.substr(0, reason.find('\n'));
  if (state.writer) {
    state.writer->stop(reason);
  } else {
    note_gap("the probe could not start", reason);
  }
}

void record(const trace::Fact& fact) {
  auto& state = immortal<State>();
  const std::lock_guard lock(state.mutex);
  write(state, fact);
}

std::uint64_t record(trace::Activity& activity) {
  auto& state = immortal<State>();
  const std::lock_guard lock(state.mutex);
  if (activity.type != trace::ActivityType::kKernel) activity.time = trace::now();
  if (activity.type == trace::ActivityType::kIssued || activity.type == trace::ActivityType::kSpanBegan) {
    activity.id = ++state.last_id;
  }
  write(state, activity);
  return activity.id;
}

trace::SiteId record_site(trace::Stack frames) {
  trace::SiteId id = 0;
  for (const trace::Frame& frame : frames) {
    id = trace::hash_of(trace::hash_text(frame.file, id), trace::hash_text(frame.module), frame.line, frame.offset);
  }
  auto& state = immortal<State>();
  const std::lock_guard lock(state.mutex);
  if (id == 0 || state.sites.contains(id)) return id;
  if (state.sites.size() == kMostSites) return 0;
  if (state.writer) write(state, trace::Fact(trace::Site{id, frames}));
  state.sites.emplace(id, std::move(frames));
  return id;
}

trace::Stack frames_of(trace::SiteId site) {
  auto& state = immortal<State>();
  const std::lock_guard lock(state.mutex);
  const auto found = state.sites.find(site);
  return found == state.sites.end() ? trace::Stack() : found->second;
}

trace::FatalSignal* fatal_signal_slot() noexcept { return signal_slot; }

std::string rendezvous_from_environment() {
  if (std::getenv("MASTER_PORT") == nullptr) return "";
  return from_environment("MASTER_PORT") + "/" + from_environment("TORCHELASTIC_RUN_ID") + "/" +
         from_environment("TORCHELASTIC_RESTART_COUNT");
}

int integer_from_environment(const char* name, int fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : fallback;
}

}  // namespace ranksan::probe
