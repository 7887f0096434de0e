#include <fmt/format.h>

#include "harness/checks/check.hpp"
#include "harness/checks/streams/wrapper_races.hpp"

namespace ranksan::checks {
namespace {

using trace::RacingAccess;
using trace::StreamRace;

std::string place_of(const RacingAccess& access, const RacingAccess& other) {
  if (access.on == RacingAccess::kHost) return "the host";
  if (access.on == RacingAccess::kNccl) return "NCCL's stream";
  if (access.on == RacingAccess::kSide) return "a side stream";
  return other.on == RacingAccess::kDefault ? fmt::format("the default stream of cuda:{}", access.device)
                                            : "the default stream";
}

std::string headline(const StreamRace& race) {
  const auto& [earlier, later] = std::tie(race.earlier, race.later);
  const std::string first = place_of(earlier, later), second = place_of(later, earlier);
  const std::string other = first != second ? first : earlier.on == RacingAccess::kNccl ? "another group's" : "another";
  const char* verb = earlier.writes ? "writing" : "reading";
  if (race.reused) {
    return fmt::format("{} on {} overwrites a freed tensor that {} on {} may still be {}", later.operation, second,
                       earlier.operation, other, verb);
  }
  return fmt::format("{} on {} {} memory that {} on {} may still be {}", later.operation, second,
                     later.writes ? "writes" : "reads", earlier.operation, other, verb);
}

Action action_of(const RacingAccess& access) {
  if (access.on == RacingAccess::kHost)
    return {access.writes ? "wrote it in {operation} on the host" : "read it in {operation} on the host",
            access.operation};
  if (access.on == RacingAccess::kNccl) {
    return {access.writes ? "wrote it in {operation} on NCCL's stream" : "read it in {operation} on NCCL's stream",
            access.operation};
  }
  return {access.writes ? "wrote it in {operation} on {stream}" : "read it in {operation} on {stream}",
          access.operation, access.on == RacingAccess::kDefault ? Stream::kDefault : Stream::kSide};
}

Finding describe(const World& world, const StreamRace& race, const MissingWait& wait) {
  const trace::Job& job = world.job();
  Finding finding{&kStreamRace, headline(race), fmt::format("add `{}` {}", wait.code, wait.where)};
  finding.keys["missing_wait"] = wait.code;
  const auto note_library = [&](trace::SiteId site, const std::string& what) {
    const trace::Frame* frame = calling_frame(job.stack(site));
    if (frame != nullptr && !frame->user) finding.notes.push_back(what + " at " + calling_line(job.stack(site)));
  };
  note_library(race.earlier.site, "the earlier " + race.earlier.operation + " is");
  note_library(race.later.site, "the later " + race.later.operation + " is");
  note_library(race.made, "the tensor was made");
  note_library(race.earlier.stream_site, "the earlier one's stream was made");
  note_library(race.later.stream_site, "the later one's stream was made");
  finding.notes.push_back(fmt::format("nothing orders the two, whichever came first in this run; first seen {}",
                                      race.step == 0 ? "before any step" : fmt::format("in step {}", race.step)));
  const auto lane = [&](const RacingAccess& access, const RacingAccess& other) {
    const trace::Frame* frame = calling_frame(job.stack(access.site));
    return UnorderedAccesses::Lane{place_of(access, other), access.operation + (access.writes ? " writes" : " reads"),
                                   frame != nullptr ? frame->file : "", frame != nullptr ? frame->line : 0};
  };
  finding.picture = UnorderedAccesses{lane(race.earlier, race.later), lane(race.later, race.earlier), wait.code};
  return finding;
}

void locate_race(Finding& finding, const World& world, int rank, const StreamRace& race) {
  locate(finding, world, rank, race.earlier.site, action_of(race.earlier));
  locate(finding, world, rank, race.later.site, action_of(race.later));
  if (race.made != 0)
    locate(finding, world, rank, race.made, {race.reused ? "made the freed tensor" : "made the tensor"});
}

/// The line, or the site where it has none.
std::string key_of(const trace::Job& job, trace::SiteId site) {
  const trace::Frame* frame = calling_frame(job.stack(site));
  return frame != nullptr ? fmt::format("{}:{}", frame->file, frame->line) : std::to_string(site);
}

class StreamRaces : public Check {
 public:
  void take(const trace::Job&, const Process& process, const trace::Fact& fact) override {
    if (const auto* checked = trace::detail_of<trace::RacesChecked>(fact)) seen_[process].accesses = checked->accesses;
    if (const auto* streams = std::get_if<trace::GradientStream>(&fact))
      seen_[process].has_mismatch |= streams->forward_stream != streams->accumulate_stream;
    const auto* race = trace::detail_of<StreamRace>(fact);
    if (race != nullptr && seen_[process].races.size() < StreamRace::kMost) seen_[process].races.push_back(*race);
  }

  std::vector<Finding> findings(const Evidence& evidence) const override {
    const World& world = evidence.world;
    std::vector<Finding> findings;
    // Races are one finding if they are between the same two lines, or if one added line mends them.
    std::map<std::pair<std::string, std::string>, std::size_t> by_lines, by_wait;
    for (const int rank : world.ranks()) {
      const Process& process = world[rank];
      // A mismatch shows only at the first backward.
      const bool may_be_mismatch = process.progress.backwards > 0 ? seen_[process].has_mismatch : !world.over();
      for (const StreamRace& race : seen_[process].races) {
        if (may_be_mismatch && is_of_wrapper(world.job(), process, race)) continue;
        const MissingWait wait = missing_wait(world.job(), race);
        std::pair lines(key_of(world.job(), race.earlier.site), key_of(world.job(), race.later.site));
        if (lines.second < lines.first) std::swap(lines.first, lines.second);
        const std::pair mend(key_of(world.job(), wait.site), wait.code);
        const std::size_t index = by_lines.contains(lines) ? by_lines[lines]
                                  : by_wait.contains(mend) ? by_wait[mend]
                                                           : findings.size();
        if (index == findings.size()) {
          findings.push_back(describe(world, race, wait));
          findings.back().subject = fmt::format("{} {}", race.earlier.site, race.later.site);
        } else if (!by_wait.contains(mend)) {
          findings[index].help += fmt::format(", and `{}` {}", wait.code, wait.where);
        }
        by_lines.try_emplace(lines, index);
        by_wait.try_emplace(mend, index);
        Finding& finding = findings[index];
        if (finding.ranks.empty() || finding.ranks.back() != rank) finding.ranks.push_back(rank);
        locate_race(finding, world, rank, race);
      }
    }
    // The first rank to get there is no more to blame than the others.
    for (Finding& finding : findings) {
      if (std::ssize(finding.ranks) == world.size() || !world.over()) finding.ranks.clear();
    }
    return findings;
  }

  Coverage coverage(const World& world, Measures& measures) const override {
    bool used_gpus = false;
    for (const int rank : world.ranks()) {
      used_gpus |= !world[rank].gpus.empty();
      if (const auto accesses = seen_[world[rank]].accesses)
        measures["accesses_checked"] += static_cast<std::int64_t>(accesses);
    }
    return checked_by(measures, "accesses_checked", "accesses to memory, at least",
                      not_applicable(used_gpus ? "not run, since it needs --check-races" : "no GPU was used"));
  }

 private:
  struct Seen {
    std::uint64_t accesses = 0;
    std::vector<StreamRace> races;
    bool has_mismatch = false;
  };
  PerProcess<Seen> seen_;
};

}  // namespace

const Kind kStreamRace{
    .name = "stream-race",
    .severity = Severity::kError,
    .meaning = "Two accesses to the same memory, one a write, that nothing orders.",
    .explanation =
        "Work on different CUDA streams, and the host's, runs in any order unless a wait says otherwise. Without one,\n"
        "a step may read data that is not yet there, or is already overwritten: rarely, silently, and on some\n"
        "hardware only.\n\n"
        "A tensor that is freed goes back to the stream that made it, at once. If another stream still uses it, the\n"
        "next tensor in its place overwrites it.\n\n"
        "RankSan follows every wait, so the race is found whichever access came first. On virtual GPUs,\n"
        "--delay-streams SEED shows its damage.",
    .help = "Add the wait that the finding gives: wait_stream, synchronize, a work's wait, or record_stream.",
    .measures = {"accesses_checked"},
    .needs_peers = false};

std::unique_ptr<Check> make_stream_race_check() { return std::make_unique<StreamRaces>(); }

}  // namespace ranksan::checks
