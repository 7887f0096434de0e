// Writes the traces that the probe and the supervisors would leave of a plan's job, on NCCL.
#pragma once

#include <filesystem>

#include "harness/checks/bench/plan.hpp"

namespace ranksan::checks::bench {

struct Recording {
  bool by_node = false;      ///< A folder node-N/trace for every eight ranks, each on a clock of its own.
  bool every_group = false;  ///< A fact for each group that a rank is not in, as release 0.1 wrote them.
};

void record(const Plan& plan, const std::filesystem::path& folder, Recording how = {});

}  // namespace ranksan::checks::bench
