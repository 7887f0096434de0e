#pragma once

#include <filesystem>
#include <vector>

#include "harness/suite/manifest.hpp"
#include "harness/suite/placement.hpp"
#include "reports/console.hpp"
#include "reports/result.hpp"

namespace ranksan::suite {

/// Runs each scenario's bug and fix, into a folder for each under `out`.
reports::SuiteResult run_suite(const std::vector<Manifest>& scenarios, const std::filesystem::path& out,
                               reports::Console& console, GpuChoice choice = GpuChoice::kAuto);

}  // namespace ranksan::suite
