#pragma once

#include <span>
#include <string_view>

#include "harness/checks/finding.hpp"
#include "harness/checks/scene.hpp"

namespace ranksan::checks {

/// Every name that `measure` can give. docs/scenarios.md defines them.
std::span<const std::string_view> measure_names();
Measures measure(const Scene& scene);
/// For each kind, whether the trace held what its check needs.
std::vector<Coverage> coverage(const Measures& measures, int ranks);

}  // namespace ranksan::checks
