// Turns a search that has ended into what the reports show.
#pragma once

#include <filesystem>

#include "harness/bisect/space.hpp"
#include "harness/bisect/trial.hpp"

namespace ranksan::bisect {

/// The trial, with how the search stood after it.
reports::BisectTrial describe(const Space& space, std::size_t number, const Trial& trial, Outcome outcome,
                              const Assessment& after);

/// Reads the findings and the diff from the trials' folders in `out`.
reports::BisectResult conclude(const Request& request, const Space& space, const std::vector<Trial>& trials,
                               const std::filesystem::path& out);

}  // namespace ranksan::bisect
