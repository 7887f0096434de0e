// The files that a rank opens, each with its place among the collectives.
#pragma once

#include <cstdint>
#include <string>

#include "harness/trace/format/activity.hpp"
#include "harness/trace/format/declare.hpp"

namespace ranksan::trace {

struct FilesWatched {
  RANKSAN_FACT(60, kEssential)
};

struct FileOpened {
  std::uint32_t id = 0;
  std::string path;
  std::uint64_t file = 0;  ///< A hash of the path and its disk, so equal where ranks mean one file.
  bool writes = false;     ///< From the start, over all that the file had.
  bool missing = false;    ///< It was to be read, and was not there.
  /// How many collectives of all ranks it had issued, and the last of them that brought it word from the others.
  std::uint64_t issued = 0;
  std::uint64_t heard = 0;
  /// How long ago it may have had word by other means, such as a subgroup, a lock or a marker file. Negative: never.
  Nanos unheard = -1;
  SiteId site = 0;
  std::uint32_t step = 0;
  Nanos time = 0;
  RANKSAN_FACT(61, kTraining, id, path, file, writes, missing, issued, heard, unheard, site, step, time)
};

/// It turned out to be a lock, a marker that stays empty, or one read of many that poll.
struct FileExcused {
  std::uint32_t id = 0;
  RANKSAN_FACT(62, kStacks, id)
};

}  // namespace ranksan::trace
