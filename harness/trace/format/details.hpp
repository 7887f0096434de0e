// Every fact that is held as a Detail. Only the codec includes this.
#pragma once

#include <tuple>

#include "harness/trace/format/races.hpp"

namespace ranksan::trace {

// clang-format off
using Details = std::tuple<
    RacesChecked
    >;
// clang-format on

}  // namespace ranksan::trace
