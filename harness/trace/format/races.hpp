// What the probe's race detector records.
#pragma once

#include <cstdint>

#include "harness/trace/format/declare.hpp"

namespace ranksan::trace {

struct RacesChecked {
  std::uint64_t accesses = 0;
  RANKSAN_FACT(40, kEssential, accesses)
};

}  // namespace ranksan::trace
