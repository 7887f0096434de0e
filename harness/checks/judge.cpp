#include "harness/checks/judge.hpp"

#include <fmt/format.h>

#include "harness/checks/checks.hpp"
#include "harness/checks/nodes.hpp"
#include "harness/checks/sites.hpp"

namespace ranksan::checks {
namespace {

constexpr std::size_t kMostRanksInspected = 8;

bool ended_as(const trace::Job& job, const char* how) { return job.end && job.end->how == how; }

std::optional<Finding> check_waits(const Scene& scene, std::optional<Waiting>& waiting) {
  const trace::Job& job = scene.job();
  const auto settled = [&](int rank) { return job.time - scene[rank].last_active >= kSettleTime; };
  if (!scene.complete() || ended_as(job, trace::End::kExited) || std::ranges::none_of(scene.ranks(), settled))
    return std::nullopt;
  Waits waits = find_waits(scene);
  // What a vanished rank was last seen in, it may have left long ago.
  std::erase_if(waits, [&](const auto& it) { return has_vanished(scene, it.first); });
  if (auto cycle = check_wait_cycle(scene, waits)) return cycle;
  const auto stall = find_stall(scene, waits);
  if (!stall) return std::nullopt;

  const Finding finding = explain_stall(scene, *stall);
  waiting = Waiting{stall->duration, trace_to_node(scene, finding)};
  conjugate(waiting->draft);
  std::vector<int> suspects = stall->stalled;
  for (const auto& [rank, wait] : stall->waits) {
    if (stall->stalled.empty()) suspects.push_back(rank);
  }
  for (const int rank : suspects) {
    if (scene.has(rank) && waiting->suspects.size() < kMostRanksInspected) waiting->suspects.push_back(&scene[rank]);
  }
  waiting->overdue = job.launch.stall_timeout > 0 && stall->duration >= job.launch.stall_timeout;
  return waiting->overdue ? std::optional(finding) : std::nullopt;
}

std::optional<Finding> blame_death(const Scene& scene, const Death& death, const Disagreement* disagreement) {
  const trace::Job& job = scene.job();
  // Ctrl-C reaches the ranks as soon as it reaches the supervisor.
  const trace::Gone* gone = scene.gone(death.rank);
  const Nanos time = death.exit != nullptr ? death.exit->time : gone != nullptr ? gone->time : job.time;
  if (job.unsupported || (ended_as(job, trace::End::kInterrupted) && job.time - time < kSettleTime))
    return std::nullopt;
  if (death.timed_out == nullptr || !scene.complete()) return explain_death(scene, death, disagreement);
  Finding finding = explain_stall(scene, stall_before(scene, death));
  finding.notes.push_back(death.exit != nullptr
                              ? fmt::format("rank {} gave up waiting: {}", death.rank, death.exit->text)
                              : fmt::format("rank {} was killed while it waited", death.rank));
  finding.hangs = is_stuck(scene, scene.ranks());
  return finding;
}

Finding blame_disagreement(const Scene& scene, const Disagreement& disagreement) {
  if (auto finding = check_uneven_batches(scene, disagreement)) return *finding;
  if (auto finding = check_early_leaver(scene, disagreement)) return *finding;
  return explain_mismatch(scene, disagreement);
}

/// Whether the ranks may only have felt the loss of a node.
bool is_felt(const Scene& scene, const std::optional<Death>& death, const Disagreement* disagreement) {
  if (death) return death->victim || (death->exit == nullptr && has_vanished_node(scene.job()));
  return disagreement == nullptr || std::ranges::any_of(disagreement->left, [&](const auto& it) {
           return has_vanished(scene, it.first) ||
                  std::ranges::any_of(scene[it.first].collectives, &Collective::failed);
         });
}

// A mismatch crashes ranks and a death strands them, so of all that went wrong only the first is a finding.
std::optional<Finding> first_cause(const Scene& scene, const Disagreement* disagreement,
                                   std::optional<Waiting>& waiting) {
  if (auto finding = check_duplicate_device(scene)) return finding;
  const auto death = first_death(scene, disagreement);
  auto finding = death                     ? blame_death(scene, *death, disagreement)
                 : disagreement != nullptr ? blame_disagreement(scene, *disagreement)
                                           : check_waits(scene, waiting);
  return finding && is_felt(scene, death, disagreement) ? trace_to_node(scene, std::move(*finding)) : finding;
}

std::vector<Finding> judge_world(const Scene& scene, std::optional<Waiting>& waiting) {
  const auto disagreement = first_disagreement(scene);
  std::vector<Finding> findings;
  const auto add = [&](std::optional<Finding> finding) {
    if (finding) findings.push_back(std::move(*finding));
  };
  add(first_cause(scene, disagreement ? &*disagreement : nullptr, waiting));
  // A mismatch that completed lets the job go on, and it may yet hang for another reason.
  if (disagreement && !findings.empty() && findings.front().kind == Kind::kCollectiveMismatch &&
      std::ranges::all_of(disagreement->issued, [](const auto& it) { return it.second->completed(); }) &&
      !disagreement->issued.empty()) {
    findings.front().hangs = check_waits(scene, waiting).has_value() || has_pending_conflict(scene);
  }
  add(check_stray_context(scene));
  add(check_duplicate_shards(scene));
  // Reductions that do not match make the replicas differ.
  if (!disagreement || findings.empty() || findings.front().kind != Kind::kCollectiveMismatch)
    add(check_replica_divergence(scene));
  add(check_stream_mismatch(scene));
  add(check_repeated_epoch_order(scene));
  return findings;
}

Finding failed_job(const trace::Job& job, const std::vector<trace::World>& worlds) {
  Finding finding{Kind::kJobFailed, fmt::format("the job exited with status {}", job.end->status)};
  finding.help = "read the job's output: no rank was seen to fail";
  // Before it joins a group, a process is not yet a rank.
  for (const Process& process : job.processes) {
    const auto exit = std::ranges::find_if(process.exits, [](const trace::Exit& it) {
      return it.how == trace::Exit::kUncaught || it.how == trace::Exit::kSignal;
    });
    if (!worlds.empty() || exit == process.exits.end()) continue;
    if (finding.locations.empty()) finding.message += ": " + exit->text;
    finding.help = "mend this error: it came before any process group was made";
    locate(finding, std::max(process.start.rank, 0), job.stack(exit->site), "failed here");
  }
  return finding;
}

}  // namespace

Judgement judge(const trace::Job& job) {
  Judgement judgement;
  auto& findings = judgement.findings;
  const auto worlds = job.worlds();
  for (std::size_t index = 0; index < worlds.size(); ++index) {
    const Scene scene(job, worlds[index]);
    for (Finding& finding : judge_world(scene, judgement.waiting)) {
      conjugate(finding);
      note_nodes(scene, finding);
      finding.world = static_cast<int>(index);
      // A restart runs into the same bug again.
      const auto same = std::ranges::find_if(
          findings, [&](const Finding& it) { return it.kind == finding.kind && it.message == finding.message; });
      if (same == findings.end()) {
        findings.push_back(std::move(finding));
      } else {
        same->hangs = same->hangs || finding.hangs;
      }
    }
  }
  const bool explained =
      std::ranges::any_of(findings, [](const Finding& it) { return it.kind <= Kind::kDuplicateDevice; });
  if (!explained && !job.unsupported) {
    if (auto finding = check_nodes(job, worlds)) {
      findings.push_back(std::move(*finding));
    } else if (ended_as(job, trace::End::kExited) && job.end->status != 0) {
      findings.push_back(failed_job(job, worlds));
    }
  }
  std::ranges::stable_sort(findings, {}, &Finding::severity);
  return judgement;
}

}  // namespace ranksan::checks
