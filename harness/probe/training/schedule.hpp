// Which steps are fingerprinted, and which of those fingerprints reach the trace. Steps are counted by their backwards,
// so all ranks choose the same ones without a word. The cost of a step is constant, and the trace grows with the
// logarithm of the run's length.
#pragma once

#include <cstdint>

#include "harness/trace/format/facts.hpp"

namespace ranksan::probe {

/// How many rows of the step's batches to fingerprint. Zero for most steps.
std::int64_t rows_to_sample(std::uint32_t step);
void count_sampled_rows(std::int64_t rows);
/// Whether it is one of the few steps in a row that are sampled all through the run.
bool is_in_period(std::uint32_t step);
bool is_digest_due(std::uint32_t step);
/// Whether to look on a GPU at the collective with this place in a forward or a backward, from 1.
bool is_collective_sampled(std::uint32_t place);
/// Looks at the next steps too, since a fault often begins where a state is loaded.
void look_closely(std::uint32_t from_step);

/// Records a fact about a step, or holds it back in case the run ends soon.
void keep(std::uint32_t step, trace::Fact fact);
/// Records what was held back, and from now on holds nothing back.
void end_schedule();
void reset_schedule();

}  // namespace ranksan::probe
