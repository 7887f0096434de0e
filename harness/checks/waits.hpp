// Who waits for whom, at the moment that the traces describe.
#pragma once

#include <map>
#include <vector>

#include "harness/checks/finding.hpp"
#include "harness/checks/scene.hpp"

namespace ranksan::checks {

/// How long operations must stay incomplete before they count as stuck. A small send can finish before its receive.
constexpr Nanos kSettleTime = trace::kSecond;

struct Wait {
  const Collective* collective = nullptr;
  trace::RankList awaited;  ///< As `awaited_by` gives them.
  bool blocked = false;     ///< The rank can do nothing else until it completes.
};
using Waits = std::map<int, Wait>;

Waits find_waits(const Scene& scene);
/// The ranks that have not posted their part of a collective of `rank`'s, sorted. Empty if all have. A long list is
/// shared by all that wait there, so it may hold `rank` itself.
trace::RankList awaited_by(const Scene& scene, int rank, const Collective& collective);

/// Whether one of these ranks waits in a collective, and none of them has moved for the settle time.
bool is_stuck(const Scene& scene, const std::vector<int>& ranks);
/// Null unless the host is waiting for a GPU.
const trace::Span* open_sync(const Process& process);

/// The signature, and whether it belongs to a backward.
std::string describe(const Collective& collective);
WaitGraph draw(const Waits& waits);
void locate_waiters(Finding& finding, const Scene& scene, const Waits& waits);

}  // namespace ranksan::checks
