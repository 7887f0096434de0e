#pragma once

#include <string>

#include "harness/trace/format/races.hpp"
#include "harness/trace/read/job.hpp"

namespace ranksan::checks {

struct MissingWait {
  std::string code;   ///< A line in the job's language, with the names that its source has for streams and tensors.
  std::string where;  ///< As in "before train.py:42".
  trace::SiteId site = 0;  ///< That of `where`.
};

MissingWait missing_wait(const trace::Job& job, const trace::StreamRace& race);

/// The line that made the call: the user's, or a library's if that is more than PyTorch's way to an operator. Null if
/// neither is known.
const trace::Frame* calling_frame(const trace::Stack& stack);
/// As in "train.py:42", or with a library's path within its package.
std::string calling_line(const trace::Stack& stack);

}  // namespace ranksan::checks
