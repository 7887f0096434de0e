// Records the opens of files that could race with another rank's.
#pragma once

#include "harness/probe/runtime/recorder.hpp"

namespace ranksan::probe::files {

constexpr Part kFiles{"the use of files"};

/// The process has become a rank. Until then, its opens are only remembered.
void announce();

}  // namespace ranksan::probe::files
