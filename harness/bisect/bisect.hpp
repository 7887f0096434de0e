#pragma once

#include <filesystem>

#include "harness/bisect/space.hpp"
#include "reports/console.hpp"

namespace ranksan::bisect {

/// Runs trials until the search has an answer, runs out or is interrupted. It resumes what `out` holds of it.
reports::BisectResult run_search(const Request& request, const Space& space, const std::filesystem::path& out,
                                 reports::Console& console);

}  // namespace ranksan::bisect
