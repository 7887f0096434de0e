// What a check found.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "harness/findings/kind.hpp"
#include "harness/findings/pictures.hpp"
#include "harness/findings/side.hpp"

namespace ranksan::findings {

struct RankThreads {
  int rank = 0;
  int pid = 0;  ///< A thread with another pid is in one of the rank's workers.
  std::vector<trace::Thread> threads;
};

struct Finding {
  static constexpr std::size_t kMostSides = 8;

  const Kind* kind = nullptr;
  std::string message;
  std::string help;
  std::vector<std::string> notes;
  std::vector<int> ranks;  ///< Those to blame. Empty if the evidence cannot tell.
  std::vector<Side> sides;
  Picture picture;
  std::vector<RankThreads> threads;  ///< Of stalled ranks.
  bool hangs = false;                ///< The job cannot go on.
  bool faded = false;                ///< Its details have left the trace, so an earlier judgement may have said more.
  bool recovered = false;            ///< The job went on in spite of it, and succeeded.
  bool unproved = false;             ///< The job may yet go on.
  bool stopped_job = false;          ///< A rank died of it, so that death is no finding of its own.
  std::string subject;               ///< Tells it from the others of its kind, if its check gives several in one world.
  int world = 0;                     ///< An index into Job::worlds().

  /// What result.json says of this kind besides, for programs.
  std::map<std::string, std::variant<std::int64_t, double, std::string>> keys;

  Severity severity() const { return recovered || unproved ? Severity::kWarning : kind->severity; }
};

}  // namespace ranksan::findings
