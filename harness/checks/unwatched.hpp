// What differs for a job that nobody watched, and that is known by its dumps or by its stacks.
#pragma once

#include "harness/checks/checks.hpp"
#include "harness/checks/result.hpp"

namespace ranksan::checks {

/// Sets the result's gaps, coverage, measures and hardware.
void weigh_unwatched(const trace::Job& job, RunResult& result);

/// Rewords a stall for dumps, which tell neither how long it lasted nor what a rank did meanwhile.
void reword_for_dumps(Finding& finding, const Scene& scene, const Stall& stall);

}  // namespace ranksan::checks
