// Every fact that is held as a Detail. Only the codec includes this.
#pragma once

#include <tuple>

#include "harness/trace/format/draws.hpp"
#include "harness/trace/format/files.hpp"
#include "harness/trace/format/non_finite.hpp"
#include "harness/trace/format/races.hpp"

namespace ranksan::trace {

using Details = std::tuple<RacesChecked, StreamRace, NumbersChecked, NonFinite, DrawsWatched, Draws, Augmented,
                           FilesWatched, FileOpened, FileExcused>;

}  // namespace ranksan::trace
