// The process's trace, behind a lock. Nothing that holds the lock calls Python, CUDA or libtorch.
#pragma once

#include <pthread.h>

#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include "harness/trace/format/facts.hpp"
#include "harness/trace/format/layout.hpp"

namespace ranksan::probe {

/// Begins to record into a folder. The file is made at the first event, so a launcher leaves none.
void start_recording(std::string folder, std::string python_library);
/// False once the trace cannot be written, while it is paused, and in a forked child (such as a loader worker) until
/// that acts as a rank.
bool recording();
void resume_after_fork();
void pause_recording();
/// Also after a fork.
void resume_recording();
/// Ends the trace as if the process had left, so that it can be a rank of another world in a new one.
void begin_next_trace();

/// A part of the probe that can fail alone.
struct Part {
  std::string_view records;
  bool partial = true;  ///< As in trace::Gap.
  bool misnumbered = false;
};
constexpr Part kCollectives{"groups and collectives", false, true};
constexpr Part kCompletions{"the ends of collectives", false};
constexpr Part kThreads{"threads", false};
constexpr Part kTraining{"steps, samples and replicas"};
constexpr Part kLoaders{"loaders"};
constexpr Part kExits{"exceptions and exits"};
constexpr Part kGpus{"GPUs"};
/// The first for each part reaches the verdict, which can then not be clean. Recording goes on.
void record_failure(const Part& part, std::string_view reason) noexcept;

void record(const trace::Fact& fact);
/// Stamps all but a kernel with the time. Where it begins a collective or a span, gives it an id and returns that.
std::uint64_t record(trace::Activity& activity);
/// Returns zero once the process has more sites than a trace should hold.
trace::SiteId record_site(trace::Stack frames);
trace::Stack frames_of(trace::SiteId site);
/// As the writer's functions of these names.
trace::ExpiryRequest expiry_request();
std::optional<trace::Activity> pending_collective(std::uint64_t collective);
/// Null if there is no trace. Takes no lock.
trace::FatalSignal* fatal_signal_slot() noexcept;

/// The part of torchrun's variables that tells one job, and one restart of it, from another.
std::string rendezvous_from_environment();
int integer_from_environment(const char* name, int fallback);

/// Runs a part of the probe. A failure in it never reaches the job.
template <typename Function>
auto guarded(const Part& part, Function&& function) noexcept -> decltype(function()) {
  try {
    if (recording()) return function();
  } catch (const std::exception& error) {
    record_failure(part, error.what());
  }
  return decltype(function())();
}

/// State that is never destroyed, since the job's threads may still reach the probe while it exits.
template <typename State>
State& immortal() {
  static auto* state = new State;
  return *state;
}

/// Likewise, but a forked child begins with a new one: it has none of the threads that may have held its lock.
template <typename State>
State& per_process() {
  static State* state = [] {
    pthread_atfork(nullptr, nullptr, [] { state = new State; });
    return new State;
  }();
  return *state;
}

}  // namespace ranksan::probe
