// Feeds the race detector from inside the job, and records what it finds.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "harness/probe/runtime/recorder.hpp"

namespace ranksan::probe::race {

constexpr Part kRaces{"races between streams"};

inline bool is_wanted() { return std::getenv("RANKSAN_CHECK_RACES") != nullptr; }
/// Hooks operators, allocators and NCCL, if races are wanted. The runtime's calls come through the CUPTI tracer.
void start();
/// For a new trace, which must say itself that races are looked for.
void announce();

/// Before a time in which waits are not seen.
void forget();

/// The host reads a tensor's memory without an operator. Python gives the tensor as its `_cdata`.
void read_on_host(std::int64_t tensor, const char* operation);
/// The host has a view through which it may read at any time. Unless the result is zero, it goes to `end_host_view`.
std::uint64_t begin_host_view(std::int64_t tensor);
void end_host_view(std::uint64_t view);

}  // namespace ranksan::probe::race
