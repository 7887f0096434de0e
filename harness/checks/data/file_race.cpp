#include <fmt/format.h>

#include <set>

#include "harness/checks/hangs/causes.hpp"
#include "harness/trace/format/files.hpp"

namespace ranksan::checks {
namespace {

using trace::FileOpened;

// As many as the probe records. A damaged trace may have more.
constexpr std::size_t kMostOpens = 3072;
// Of the opens of its file that come next in the order of collectives, a write is held against so many.
constexpr std::ptrdiff_t kMostNeighbours = 1024;
constexpr std::size_t kMostFindings = 16;

struct Open {
  int rank = 0;
  const Process* process = nullptr;
  const FileOpened* fact = nullptr;
};

bool comes_before(const Open& first, const Open& second) {
  const FileOpened &a = *first.fact, &b = *second.fact;
  // Lightning's rank 0 starts the others.
  const bool started_it = first.process->node == second.process->node &&
                          first.process->start.pid == second.process->start.parent && a.issued == 0;
  return b.heard > a.issued || (b.unheard >= 0 && b.time - b.unheard > a.time) || started_it;
}

/// Whether the rank's death is the first, and came right after this read.
bool died_of(const Evidence& evidence, const Open& read) {
  const auto& cause = evidence.causes.first;
  const Process& process = *read.process;
  if (read.fact->writes || !cause || cause->kind != &kRankDied || cause->recovered ||
      std::ranges::count(cause->ranks, read.rank) == 0) {
    return false;
  }
  const trace::Frame* line = user_frame(evidence.world.job().stack(read.fact->site));
  return line != nullptr && std::ranges::any_of(process.exits, [&](const trace::Exit& exit) {
           const trace::Frame* raised = user_frame(evidence.world.job().stack(exit.site));
           return exit.time > read.fact->time && exit.progress.backwards == read.fact->step && raised != nullptr &&
                  raised->file == line->file && raised->function == line->function;
         });
}

Finding describe(const World& world, const Open& write, const Open& other) {
  const bool both = other.fact->writes;
  const std::string& path = write.fact->path;
  Finding finding{&kFileRace,
                  both ? fmt::format("ranks {} and {} both write {}, and no collective orders them",
                                     std::min(write.rank, other.rank), std::max(write.rank, other.rank), path)
                       : fmt::format("rank {} reads {}, which rank {} writes, and no collective orders them",
                                     other.rank, path, write.rank),
                  both ? "let one rank write it, or give each rank a path of its own"
                       : "put dist.barrier() between the write and the read, on every rank"};
  finding.keys["path"] = path;
  finding.notes.push_back(write.fact->step == 0 ? "first seen before any step"
                                                : fmt::format("first seen after step {}", write.fact->step));
  const auto lane = [&](const Open& open) {
    const trace::Frame* frame = user_frame(world.job().stack(open.fact->site));
    return UnorderedAccesses::Lane{fmt::format("rank {}", open.rank),
                                   open.fact->writes ? "writes the file" : "reads the file",
                                   frame != nullptr ? frame->file : "", frame != nullptr ? frame->line : 0};
  };
  finding.picture = UnorderedAccesses{lane(write), lane(other), "dist.barrier()"};
  return finding;
}

std::string line_of(const World& world, const Open& open) {
  const trace::Frame* frame = user_frame(world.job().stack(open.fact->site));
  return frame != nullptr ? fmt::format("{}:{}", frame->file, frame->line) : std::to_string(open.fact->site);
}

class FileRace : public Check {
 public:
  void take(const trace::Job&, const Process& process, const trace::Fact& fact) override {
    if (trace::detail_of<trace::FilesWatched>(fact) != nullptr) logs_[process].watched = true;
    if (const auto* excused = trace::detail_of<trace::FileExcused>(fact)) logs_[process].opens.erase(excused->id);
    const auto* open = trace::detail_of<FileOpened>(fact);
    if (open != nullptr && logs_[process].opens.size() < kMostOpens) logs_[process].opens[open->id] = *open;
  }

  std::vector<Finding> findings(const Evidence& evidence) const override {
    const World& world = evidence.world;
    // Once ranks disagree on their collectives, the counts of those no longer compare.
    if (!world.complete() || evidence.causes.survived || evidence.causes.disagrees) return {};
    std::vector<Finding> findings;
    std::map<std::set<std::string>, std::size_t> by_lines;
    for (const auto& [write, other] : find_races(evidence)) {
      const std::set lines = {line_of(world, write), line_of(world, other)};
      if (!by_lines.contains(lines) && findings.size() == kMostFindings) continue;
      const auto [known, is_new] = by_lines.try_emplace(lines, findings.size());
      if (is_new) {
        findings.push_back(describe(world, write, other));
        findings.back().subject = *lines.begin() + " " + *lines.rbegin();
      }
      Finding& finding = findings[known->second];
      for (const Open& open : {write, other})
        locate(finding, world, open.rank, open.fact->site,
               {open.fact->writes    ? "wrote it"
                : open.fact->missing ? "did not find it"
                                     : "read it"});
      for (const Open& open : {write, other}) locate_caller(finding, world, open.rank, open.fact->site);
      if (died_of(evidence, other) && !std::exchange(finding.stopped_job, true))
        finding.notes.push_back(evidence.causes.first->message);
    }
    std::ranges::stable_partition(findings, &Finding::stopped_job);
    return findings;
  }

  Coverage coverage(const World& world, Measures& measures) const override {
    if (world.size() == 0) return not_applicable("no process group was seen");
    for (const int rank : world.ranks()) {
      const Log& log = logs_[world[rank]];
      if (log.watched)
        measures["files_written"] += std::ranges::count_if(log.opens, [](const auto& it) { return it.second.writes; });
    }
    if (!measures.contains("files_written")) return not_applicable("these traces do not record it");
    return checked(fmt::format("writes of files: {}", measures["files_written"]));
  }

 private:
  struct Log {
    bool watched = false;
    std::map<std::uint32_t, FileOpened> opens;
  };

  /// A write and another rank's open, the earliest first. Of each rank's line, only the first race.
  std::vector<std::pair<Open, Open>> find_races(const Evidence& evidence) const {
    std::vector<Open> writes;
    std::unordered_map<std::uint64_t, std::vector<Open>> by_file;
    for (const int rank : evidence.world.ranks()) {
      const Process& process = evidence.world[rank];
      for (const auto& [id, fact] : logs_[process].opens) {
        const Open open{rank, &process, &fact};
        // A job that gets over a missing file has a way of its own to deal with it.
        if (!fact.missing || died_of(evidence, open)) by_file[fact.file].push_back(open);
        if (fact.writes) writes.push_back(open);
      }
    }
    const auto place = [](const Open& it) { return it.fact->issued; };
    std::ranges::stable_sort(writes, {}, place);
    for (auto& [file, opens] : by_file) std::ranges::stable_sort(opens, {}, place);

    std::vector<std::pair<Open, Open>> races;
    std::set<std::tuple<int, trace::SiteId, trace::SiteId, bool>> known;
    for (const Open& write : writes) {
      const auto& opens = by_file[write.fact->file];
      const auto first = std::ranges::lower_bound(opens, write.fact->heard, {}, place);
      for (const Open& other : std::span(first, std::min(opens.end() - first, kMostNeighbours))) {
        if (other.rank == write.rank || comes_before(write, other) || comes_before(other, write)) continue;
        if (known.emplace(other.rank, other.fact->site, write.fact->site, died_of(evidence, other)).second)
          races.emplace_back(write, other);
      }
    }
    return races;
  }

  PerProcess<Log> logs_;
};

}  // namespace

const Kind kFileRace{
    .name = "file-race",
    .severity = Severity::kError,
    .meaning = "Ranks write one file, or read what another writes, and no collective orders them.",
    .explanation =
        "Two writers leave a mixture of both files. A reader may get the old file, half of the new one, or none. It\n"
        "works in most runs, and a checkpoint is found to be damaged only when it is needed.\n\n"
        "RankSan holds each open against the ranks' collectives, so the race is found even if the timing was lucky.\n"
        "Appending, writing to another name and renaming, locks and marker files are no races.",
    .help = "Let one rank write each file, and put a barrier between that and any read.",
    .measures = {"files_written"}};

std::unique_ptr<Check> make_file_race_check() { return std::make_unique<FileRace>(); }

}  // namespace ranksan::checks
