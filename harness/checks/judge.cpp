#include "harness/checks/judge.hpp"

#include <fmt/format.h>

#include "harness/checks/check.hpp"
#include "harness/checks/gaps.hpp"
#include "harness/checks/hangs/nodes.hpp"
#include "harness/checks/hangs/rendezvous.hpp"
#include "harness/checks/unwatched.hpp"
#include "harness/model/recovery.hpp"

namespace ranksan::checks {
namespace {

bool stops_job(const Finding& finding) {
  return (finding.kind->stops_job || finding.stopped_job) && finding.severity() == Severity::kError;
}

void drop_explained_death(std::vector<Finding>& findings) {
  const auto cause = std::ranges::find_if(findings, &Finding::stopped_job);
  const auto death = std::ranges::find_if(findings, [](const Finding& it) { return it.kind->stops_job; });
  if (cause == findings.end() || death == findings.end()) return;
  cause->hangs = death->hangs;
  findings.erase(death);
}

void mark_recovered(Finding& finding, const char* how) {
  finding.recovered = true;
  finding.hangs = false;
  finding.notes.emplace_back(how);
}

// A restart runs into the same bug again.
void add_once(std::vector<Finding>& findings, Finding finding) {
  const auto same = std::ranges::find_if(findings, [&](const Finding& it) {
    return it.kind == finding.kind && it.subject == finding.subject && it.message == finding.message;
  });
  if (same == findings.end()) {
    findings.push_back(std::move(finding));
  } else if (finding.severity() < same->severity()) {
    *same = std::move(finding);
  } else {
    same->hangs = same->hangs || finding.hangs;
  }
}

bool applies_to_loner(const Kind& kind) { return !kind.needs_peers && !kind.stops_job; }

void guarded(auto& entry, const auto& use) {
  if (!entry.failure.empty()) return;
  try {
    use(*entry.check);
  } catch (const std::exception& error) {
    entry.failure = fmt::format("RankSan's check for {} failed: {}", entry.kind->name, error.what());
  }
}

}  // namespace

RunResult unjudged(std::shared_ptr<const trace::Job> job, const std::string& why) {
  RunResult result{.gaps = job->gaps, .hardware = {Hardware::Gpus::kUnknown}, .job = job};
  result.gaps.push_back(why);
  for (const Kind* kind : all_kinds()) result.coverage.push_back({Coverage::Status::kCouldNotCheck, why, kind});
  return result;
}

Judge::Judge(std::shared_ptr<trace::Job> job, std::span<const Registration> checks) : job_(std::move(job)) {
  for (const auto& [kind, make] : checks) entries_.push_back({kind, make()});
  job_->subscribe([this](const Process& process, const trace::Fact& fact) {
    for (Entry& entry : entries_) guarded(entry, [&](Check& check) { check.take(*job_, process, fact); });
  });
}

Judge::~Judge() { job_->subscribe(nullptr); }

// `replaced`: another world took its place, and the job has not failed.
std::vector<Finding> Judge::judge_world(const World& world, bool replaced, Judgement& judgement) {
  Causes causes = find_causes(world);
  if (causes.survived) mark_recovered(*causes.survived, "the job went on after this");
  if (const auto& cause = causes.first ? causes.first : causes.survived) {
    if (auto stuck = prove_stuck(world)) judgement.hang = Hang{std::move(*stuck), *cause};
    judgement.overdue |= !causes.waiting && stops_job(*cause) && has_overdue_rank(world);
  }
  if (causes.first && replaced && !causes.silent) mark_recovered(*causes.first, "the job was restarted after this");
  if (causes.waiting) {
    judgement.overdue |= causes.waiting->overdue;
    judgement.waiting = std::move(causes.waiting);
  }

  std::vector<Finding> findings;
  for (Entry& entry : entries_) {
    if (entry.kind->needs_own_gpus && job_->launch.share_gpu) continue;
    guarded(entry, [&](const Check& check) {
      std::ranges::move(check.findings({world, causes}), std::back_inserter(findings));
    });
  }
  drop_explained_death(findings);
  return findings;
}

void Judge::judge_loners(std::vector<Finding>& findings) {
  for (const Process& process : job_->processes) {
    const World world(*job_, {{&process}});
    for (Entry& entry : entries_) {
      if (!applies_to_loner(*entry.kind)) continue;
      guarded(entry, [&](const Check& check) {
        for (Finding& finding : check.findings({world, {}})) add_once(findings, std::move(finding));
      });
    }
  }
}

Judgement Judge::judge() {
  const trace::Job& job = *job_;
  Judgement judgement;
  auto& findings = judgement.findings;
  const auto tables = job.worlds();
  const bool failed = job.end && job.end->how != trace::End::kInterrupted && !job.has_succeeded();
  const auto unformed = find_failed_rendezvous(job, tables);
  if (unformed) {
    findings.push_back(unformed->finding);
    if (unformed->stuck) judgement.hang = Hang{*unformed->stuck, unformed->finding};
  }
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const World world(job, tables[index]);
    if (unformed && unformed->concerns(tables[index])) {
      judgement.overdue |= has_overdue_rank(world);
      continue;
    }
    for (Finding& finding : judge_world(world, !failed && was_restarted(tables, index), judgement)) {
      note_nodes(world, finding);
      finding.world = static_cast<int>(index);
      add_once(findings, std::move(finding));
    }
  }
  if (tables.empty()) judge_loners(findings);
  if (std::ranges::none_of(findings, stops_job) && !job.unsupported) {
    if (auto finding = cause_outside_ranks(job, tables)) {
      judgement.overdue |= finding->hangs;
      findings.push_back(std::move(*finding));
    }
  }
  std::ranges::stable_sort(findings, {}, &Finding::severity);
  return judgement;
}

void Judge::cover(const World& world, int ranks, RunResult& result) {
  const bool watched = job_->origin == trace::Job::Origin::kWatched;
  const auto busiest = std::ranges::max_element(job_->processes, {}, &Process::last_active);
  const bool has_loner = world.size() == 0 && busiest != job_->processes.end();
  const World loner(*job_, has_loner ? trace::RankTable{{&*busiest}} : trace::RankTable());
  for (Entry& entry : entries_) {
    const Kind& kind = *entry.kind;
    Coverage coverage;
    if (!watched) {
      coverage = unwatched_coverage(world, kind, result.measures);
    } else if (kind.needs_own_gpus && job_->launch.share_gpu) {
      coverage = not_applicable("not run, since --share-gpu puts every rank on one GPU");
    } else {
      const World& judged = has_loner && applies_to_loner(kind) ? loner : world;
      guarded(entry, [&](const Check& check) { coverage = check.coverage(judged, result.measures); });
      if (kind.needs_peers && ranks == 1) coverage = not_applicable("the job has one rank");
    }
    if (!entry.failure.empty()) coverage = could_not_check(entry.failure);
    coverage.kind = &kind;
    result.coverage.push_back(std::move(coverage));
  }
}

RunResult Judge::conclude(std::vector<Finding> findings, const Policy& policy) {
  const auto tables = job_->worlds();
  RunResult result{.gaps = gaps_of(*job_, tables), .hardware = hardware_of(*job_), .job = job_};
  const World main(*job_, tables.empty() ? trace::RankTable() : tables[main_world(tables)]);
  cover(main, trained_alone(*job_, tables) ? 1 : main.size(), result);
  std::ranges::move(failures(), std::back_inserter(result.gaps));
  // Any other gap is the reason already.
  if (job_->origin == trace::Job::Origin::kWatched && main.size() > 1 && main.has_trained() && result.gaps.empty() &&
      job_->has_succeeded()) {
    for (const Coverage& it : result.coverage) {
      if (it.status == Coverage::Status::kCouldNotCheck)
        result.gaps.push_back(fmt::format("{} could not be checked: {}", it.kind->name, it.detail));
    }
  }
  decide(result, std::move(findings), policy);
  return result;
}

std::vector<std::string> Judge::failures() const {
  std::vector<std::string> failures;
  for (const Entry& entry : entries_) {
    if (!entry.failure.empty()) failures.push_back(entry.failure);
  }
  return failures;
}

}  // namespace ranksan::checks
