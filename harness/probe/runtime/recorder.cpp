#include "harness/probe/runtime/recorder.hpp"

#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>

#include "harness/probe/runtime/exits.hpp"
#include "harness/probe/runtime/notes.hpp"
#include "harness/trace/format/hash.hpp"
#include "harness/trace/write/writer.hpp"

namespace ranksan::probe {
namespace {

// Each stays in the job's memory, and generated code can make new ones without end. Later ones have no line.
constexpr std::size_t kMostSites = 4096;

struct RecorderState {
  std::mutex mutex;
  std::string folder;
  std::string python_library;
  std::unique_ptr<trace::Writer> writer;
  std::unordered_map<trace::SiteId, trace::Stack> sites;
  std::vector<trace::Fact> lasting;  ///< Those that hold in the process's next trace too.
  std::set<std::string_view> failed_parts;
  std::uint64_t last_id = 0;
};

enum class Mode { kOff, kRecording, kForked, kPaused };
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

trace::Writer& writer(RecorderState& state) {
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
  state.writer = std::make_unique<trace::Writer>(state.folder + "/" + trace::trace_name(start));
  state.writer->write(start);
  for (const auto& [id, frames] : state.sites) state.writer->write(trace::Site{id, frames});
  for (const trace::Fact& fact : state.lasting) state.writer->write(fact);
  signal_slot = &state.writer->fatal_signal();
  return *state.writer;
}

bool has_writer(RecorderState& state) {
  try {
    writer(state);
  } catch (const std::exception& error) {
    mode = Mode::kOff;
    note_gap("the probe could not start", error.what());
  }
  return state.writer != nullptr;
}

bool lasts(const trace::Fact& fact) {
  return std::holds_alternative<trace::Gpu>(fact) || std::holds_alternative<trace::Context>(fact) ||
         std::holds_alternative<trace::CuptiAttached>(fact) || std::holds_alternative<trace::CuptiLost>(fact);
}

template <typename Event>
void write(RecorderState& state, const Event& event) {
  if (!recording() || !has_writer(state)) return;
  state.writer->write(event);
  if (state.writer->stopped()) mode = Mode::kOff;
}

// The child shares the parent's mapping, and must never write to it.
void leave_parents_trace() {
  auto& state = immortal<RecorderState>();
  if (mode != Mode::kOff) mode = Mode::kForked;
  signal_slot = nullptr;
  state.writer.reset();
  state.lasting.clear();
  state.mutex.unlock();
  allow_inspection();
}

}  // namespace

void start_recording(std::string folder, std::string python_library) {
  auto& state = immortal<RecorderState>();
  state.folder = std::move(folder);
  state.python_library = std::move(python_library);
  pthread_atfork([] { immortal<RecorderState>().mutex.lock(); }, [] { immortal<RecorderState>().mutex.unlock(); },
                 leave_parents_trace);
  allow_inspection();
  mode = Mode::kRecording;
  // A rank that stalls or crashes before its first event must be found all the same.
  const std::lock_guard lock(state.mutex);
  if (std::getenv("RANK") != nullptr) has_writer(state);
}

bool recording() { return mode.load(std::memory_order_relaxed) == Mode::kRecording; }

void resume_after_fork() {
  Mode forked = Mode::kForked;
  mode.compare_exchange_strong(forked, Mode::kRecording);
}

void pause_recording() {
  Mode running = Mode::kRecording;
  mode.compare_exchange_strong(running, Mode::kPaused);
}

void resume_recording() {
  resume_after_fork();
  Mode paused = Mode::kPaused;
  mode.compare_exchange_strong(paused, Mode::kRecording);
}

void begin_next_trace() {
  auto& state = immortal<RecorderState>();
  const std::lock_guard lock(state.mutex);
  const trace::Nanos time = trace::now();
  write(state, trace::Fact(trace::Finish{time, 0}));
  write(state, trace::Fact(trace::Gone{getpid(), time, 0}));
  signal_slot = nullptr;
  state.writer.reset();
}

void record_failure(const Part& part, std::string_view reason) noexcept {
  // The reason becomes a line of the report.
  constexpr std::size_t kLongest = 300;
  auto& state = immortal<RecorderState>();
  const std::lock_guard lock(state.mutex);
  try {
    if (!recording() || !state.failed_parts.insert(part.records).second) return;
    const std::string text = "the probe failed to record " + std::string(part.records) + ": " +
                             line_without_secrets(reason).substr(0, kLongest);
    write(state, trace::Fact(trace::Gap{text, part.partial, part.misnumbered}));
  } catch (const std::bad_alloc&) {
    mode = Mode::kOff;
    if (state.writer) state.writer->stop("the probe ran out of memory");
  }
}

void record(const trace::Fact& fact) {
  auto& state = immortal<RecorderState>();
  const std::lock_guard lock(state.mutex);
  write(state, fact);
  if (lasts(fact)) state.lasting.push_back(fact);
}

std::uint64_t record(trace::Activity& activity) {
  auto& state = immortal<RecorderState>();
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
  auto& state = immortal<RecorderState>();
  const std::lock_guard lock(state.mutex);
  if (id == 0 || state.sites.contains(id)) return id;
  if (state.sites.size() == kMostSites) return 0;
  if (state.writer) write(state, trace::Fact(trace::Site{id, frames}));
  state.sites.emplace(id, std::move(frames));
  return id;
}

trace::Stack frames_of(trace::SiteId site) {
  auto& state = immortal<RecorderState>();
  const std::lock_guard lock(state.mutex);
  const auto found = state.sites.find(site);
  return found == state.sites.end() ? trace::Stack() : found->second;
}

trace::ExpiryRequest expiry_request() {
  auto& state = immortal<RecorderState>();
  const std::lock_guard lock(state.mutex);
  return state.writer ? state.writer->request() : trace::ExpiryRequest();
}

std::optional<trace::Activity> pending_collective(std::uint64_t collective) {
  auto& state = immortal<RecorderState>();
  const std::lock_guard lock(state.mutex);
  return recording() && state.writer ? state.writer->pending(collective) : std::nullopt;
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
