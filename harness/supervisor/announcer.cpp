#include "harness/supervisor/announcer.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ranksan::supervisor {
namespace {

// Long enough for a slower rank to do the same, or for a hang to show.
constexpr trace::Nanos kPatience = 2 * trace::kSecond;

}  // namespace

void Announcer::tell(std::vector<checks::Finding>& findings, trace::Nanos time, bool last) {
  std::erase_if(known_, [&](const auto& entry) {
    const bool stands = std::ranges::any_of(
        findings, [&](const checks::Finding& it) { return std::pair(it.world, it.kind) == entry.first; });
    if (!stands && entry.second.told) {
      notice(fmt::format("{} is withdrawn: it no longer holds", checks::info(entry.second.finding.kind).name));
    }
    return !stands;
  });
  const bool ending = last || std::ranges::any_of(findings, &checks::Finding::hangs);
  for (checks::Finding& finding : findings) {
    Known& known = known_.try_emplace({finding.world, finding.kind}, Known{finding, time}).first->second;
    if (finding.faded) {
      known.finding.hangs = finding.hangs;
      finding = known.finding;
    }
    known.finding = finding;
    // A death is told when it is clear who else dies.
    const bool settled = time - known.since >= kPatience && finding.kind != checks::Kind::kRankDied;
    if (known.told || !(ending || settled) || suppressions_.cover(finding)) continue;
    known.told = true;
    if (listener_.finding) listener_.finding(finding);
  }
}

void Announcer::tell_waiting(const checks::Waiting& waiting, trace::Nanos stall_timeout) const {
  notice(fmt::format("{}; this becomes a finding after {} s", waiting.draft.message, stall_timeout / trace::kSecond));
  for (const checks::Location& location : waiting.draft.locations) {
    const trace::Frame& frame = location.frame;
    notice(fmt::format("  {} {}{}", checks::describe_ranks(location.ranks), location.action,
                       frame.line > 0 ? fmt::format(": {}:{}", frame.file, frame.line) : ""));
  }
}

void Announcer::notice(const std::string& text) const {
  if (listener_.notice) listener_.notice(text);
}

}  // namespace ranksan::supervisor
