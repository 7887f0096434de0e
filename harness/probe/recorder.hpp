// The process's trace, behind a lock. Nothing that holds the lock calls Python, CUDA or libtorch.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "harness/trace/facts.hpp"
#include "harness/trace/layout.hpp"

namespace ranksan::probe {

/// Begins to record into a folder. The file is made at the first event, so a launcher leaves none.
void start_recording(std::string folder, std::string python_library);
/// False after a failure, and in a forked child (such as a loader worker) until it joins a job as a rank.
bool recording();
void resume_after_fork();
/// Gives up for good. The reason reaches the verdict, which can then not be clean.
void stop_recording(std::string_view reason) noexcept;

void record(const trace::Fact& fact);
/// Stamps all but a kernel with the time. Where it begins a collective or a span, gives it an id and returns that.
std::uint64_t record(trace::Activity& activity);
/// Returns zero once the process has more sites than a trace should hold.
trace::SiteId record_site(trace::Stack frames);
trace::Stack frames_of(trace::SiteId site);
/// Null if there is no trace. Takes no lock.
trace::FatalSignal* fatal_signal_slot() noexcept;

/// The part of torchrun's variables that tells one job, and one restart of it, from another.
std::string rendezvous_from_environment();
int integer_from_environment(const char* name, int fallback);

/// Runs a part of the probe. A failure in it switches the probe off and never reaches the job.
template <typename Function>
auto guarded(Function&& function) noexcept -> decltype(function()) {
  try {
    if (recording()) return function();
  } catch (const std::exception& error) {
    stop_recording(error.what());
  }
  return decltype(function())();
}

/// State that is never destroyed, since the job's threads may still reach the probe while it exits.
template <typename State>
State& immortal() {
  static auto* state = new State;
  return *state;
}

}  // namespace ranksan::probe
