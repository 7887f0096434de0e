#include "harness/checks/hangs/odd_one_out.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "harness/checks/hangs/sides.hpp"
#include "harness/checks/registry.hpp"
#include "harness/model/stalls.hpp"

namespace ranksan::checks {
namespace {

using Ranks = std::vector<const StackSample*>;

// Stacks are all the evidence here, and reports merge equal ones, so those of a large node are all kept.
constexpr std::size_t kMostRanksWithStacks = 64;

std::vector<int> numbers(const Ranks& ranks) {
  std::vector<int> all;
  for (const StackSample* seen : ranks) all.push_back(seen->rank);
  std::ranges::sort(all);
  return all;
}

Ranks those(const SampledJob& job, bool (*test)(const StackSample&)) {
  Ranks ranks;
  for (const StackSample& seen : job.ranks) {
    if (test(seen)) ranks.push_back(&seen);
  }
  return ranks;
}

/// The largest class first.
std::vector<Ranks> by_place(const Ranks& ranks) {
  std::map<int, std::string> keys;
  for (std::size_t i = 0; i < ranks.size(); ++i) keys[static_cast<int>(i)] = ranks[i]->place();
  std::vector<Ranks> classes;
  for (const auto& indices : classes_of(keys)) {
    classes.emplace_back();
    for (const int index : indices) classes.back().push_back(ranks[index]);
  }
  return classes;
}

Ranks odd_ranks(const std::vector<Ranks>& classes, std::size_t all) {
  Ranks ranks;
  for (std::size_t i = 1; i < classes.size() && 2 * classes.front().size() > all; ++i) {
    ranks.insert(ranks.end(), classes[i].begin(), classes[i].end());
  }
  return ranks;
}

std::string at_line(const StackSample& seen) {
  const std::string line = user_line(seen.stack);
  return line.empty() ? "" : " at " + line;
}

/// As in "ranks 0-2 wait in barrier at train.py:12".
std::string say(const Ranks& alike) {
  const StackSample& seen = *alike.front();
  const bool one = alike.size() == 1;
  const std::string doing = seen.stopped            ? (one ? "is stopped" : "are stopped")
                            : seen.waits_in.empty() ? (one ? "is" : "are")
                                                    : (one ? "waits in " : "wait in ") + seen.waits_in;
  const std::string line = at_line(seen);
  const bool bare = line.empty() && seen.waits_in.empty() && !seen.stopped;
  return fmt::format("{} {}{}", describe_ranks(numbers(alike)), doing,
                     bare ? " in no line that is known as yours" : line);
}

std::string say(const std::vector<Ranks>& classes) {
  constexpr std::size_t kMostClasses = 3;  // A headline stays readable with so many.
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < std::min(classes.size(), kMostClasses); ++i) parts.push_back(say(classes[i]));
  return fmt::format("{}{}", fmt::join(parts, ", and "), classes.size() > kMostClasses ? ", among others" : "");
}

const trace::Stack& stack_of(const trace::Thread& thread) {
  return thread.python.empty() ? thread.native : thread.python;
}

std::string state_of(const StackSample& seen) {
  if (seen.stopped) return "by a signal or a debugger";
  if (seen.io_bytes_per_second >= kBusyBytesPerSecond) return "still doing I/O";
  if (seen.cpu_share >= kBusyShare) return "still computing";
  return seen.moved ? "still moving" : "idle";
}

bool is_at_work(const StackSample& seen) { return !seen.stopped && state_of(seen) != "idle"; }

bool is_other_user_thread(const StackSample& seen, const trace::Thread& thread) {
  return thread.tid != seen.pid && !user_line(stack_of(thread)).empty();
}

void show(Finding& finding, const Ranks& ranks) {
  for (const StackSample* seen : ranks) {
    locate(finding, seen->rank, seen->stack,
           seen->stopped            ? Action{"is stopped here"}
           : seen->waits_in.empty() ? Action{"is here"}
                                    : Action{kWaits, seen->waits_in});
    if (finding.threads.size() < kMostRanksWithStacks) {
      finding.threads.push_back({seen->rank, seen->pid, seen->threads});
    }
  }
}

void draw_odd(Finding& finding, const Ranks& waiters, const Ranks& odd, const std::vector<int>& ended) {
  WaitGraph graph;
  for (const Ranks& alike : by_place(waiters)) {
    const std::string& what = alike.front()->waits_in;
    graph.edges.push_back({numbers(alike), finding.ranks, what.empty() ? "the same line" : what});
  }
  for (const StackSample* seen : odd) graph.states[seen->rank] = seen->stopped ? "stopped" : state_of(*seen);
  for (const int rank : ended) graph.states[rank] = "ended";
  finding.picture = std::move(graph);
}

Finding stalled(const Ranks& odd, const Ranks& others) {
  const auto classes = by_place(odd);
  const StackSample& first = *classes.front().front();
  const std::string state = state_of(first);
  Finding finding{&kRankStalled, fmt::format("{} ({}), while {}", say(classes), state, say(by_place(others)))};
  finding.ranks = numbers(odd);
  finding.help =
      first.stopped ? fmt::format("find what stopped process {0}; kill -CONT {0} lets it go on", first.pid)
      : state == "idle"
          ? "find what the rank waits for: a lock, a worker, a file or a service"
          : "if this work is meant to take long, look for longer with --seconds; if not, look for an endless loop";
  show(finding, odd);
  show(finding, others);
  for (const StackSample* seen : odd) {
    for (const trace::Thread& thread : seen->threads) {
      if (!is_other_user_thread(*seen, thread)) continue;
      locate(finding, seen->rank, stack_of(thread),
             {thread.pid == seen->pid ? "has another thread here" : "has a worker process here"});
    }
  }
  draw_odd(finding, others, odd, {});
  return finding;
}

Finding ended(const std::vector<int>& gone, const Ranks& waiters) {
  Finding finding{&kRankDied, fmt::format("{} {} ended, while {}", describe_ranks(gone),
                                          gone.size() == 1 ? "has" : "have", say(by_place(waiters)))};
  finding.ranks = gone;
  finding.help = "read the rank's output: it may have left its loop early";
  show(finding, waiters);
  draw_odd(finding, waiters, {}, gone);
  return finding;
}

Finding all_wait(const Ranks& waiters) {
  const auto classes = by_place(waiters);
  std::set<std::string> calls;
  for (const StackSample* seen : waiters) calls.insert(seen->waits_in);
  Finding finding{&kCollectiveMismatch, say(classes)};
  if (classes.size() == 1 || calls == std::set<std::string>{"recv", "send"}) {
    finding.kind = &kCollectiveStalled;
    finding.message = "no rank is the odd one out: " + finding.message;
    finding.notes.emplace_back(
        "stacks show neither a collective's arguments nor the step, and the ranks may differ in those");
    finding.help = "run the job under ranksan run, which compares them; if they agree, suspect the network or a GPU";
  } else {
    Ranks odd = odd_ranks(classes, waiters.size());
    for (std::size_t side = 0; side < 2 && classes.size() == 2 && 2 * classes[0].size() == waiters.size(); ++side) {
      const auto is_in_branch = [&](std::size_t which) {
        const trace::Stack &own = classes[which].front()->stack, &other = classes[1 - which].front()->stack;
        // A rank that has left the loop did not pass the branch by.
        return is_conditional(own, other) && place_in_loop(other, own) != InLoop::kOutside;
      };
      if (is_in_branch(side) && !is_in_branch(1 - side)) odd = classes[side];
    }
    finding.ranks = numbers(odd);
    finding.notes.emplace_back(
        "stacks do not show groups: ranks of different groups, or stages, may wait at different lines by design");
    finding.help = "issue the same collectives in the same order on every rank of the group";
  }
  show(finding, waiters);
  return finding;
}

/// Why the job may be making progress. Empty if nothing does that could end the wait.
std::string way_out(const SampledJob& job, const Finding& finding) {
  if (finding.kind == &kRankStalled) {
    // A rank may be idle only until another, which is at work, hands it something.
    const Ranks working = those(job, [](const StackSample& it) { return it.waits_in.empty() && is_at_work(it); });
    return working.empty() ? "" : describe_ranks(numbers(working)) + " did some work, and may only be slow";
  }
  if (finding.kind != &kRankDied && !job.unseen.empty()) return describe_ranks(job.unseen) + " could not be seen";
  for (const StackSample& seen : job.ranks) {
    if (seen.waits_in.empty()) continue;
    if (seen.waits_for_gpu) return fmt::format("rank {} waits for its GPU, which may be computing", seen.rank);
    if (is_at_work(seen)) return fmt::format("rank {} is {}", seen.rank, state_of(seen));
    if (std::ranges::any_of(seen.threads, [&](const trace::Thread& it) { return is_other_user_thread(seen, it); }))
      return fmt::format("rank {} has another thread in your code, which may end the wait", seen.rank);
  }
  return "";
}

}  // namespace

Diagnosis find_odd_one_out(const SampledJob& job) {
  const Ranks all = those(job, [](const StackSample&) { return true; });
  const Ranks waiters = those(job, [](const StackSample& it) { return !it.stopped && !it.waits_in.empty(); });
  const Ranks stopped = those(job, [](const StackSample& it) { return it.stopped; });
  const Ranks outside = those(job, [](const StackSample& it) { return it.waits_in.empty() && !it.communicates; });
  const Ranks moving =
      those(job, [](const StackSample& it) { return it.communicates || it.moved || it.cpu_share >= kBusyShare; });
  const auto classes = by_place(all);

  Diagnosis diagnosis;
  if (!waiters.empty() && !job.ended.empty()) {
    diagnosis.finding = ended(job.ended, waiters);
  } else if (!waiters.empty() && !(stopped.empty() && outside.empty())) {
    diagnosis.finding = stalled(stopped.empty() ? outside : stopped, waiters);
  } else if (waiters.size() == all.size() && all.size() > 1 && (job.unseen.empty() || classes.size() > 1)) {
    diagnosis.finding = all_wait(waiters);
  } else if (waiters.size() == all.size()) {
    diagnosis.gap = "no rank here is the odd one out: attach to the other ranks' launchers too";
  } else if (stopped.size() == all.size()) {
    diagnosis.gap = "every rank is stopped, by a signal or a debugger";
  } else if (!moving.empty()) {
    diagnosis.gap = fmt::format("the job is moving, not hung: {} did something in the {:g} s that it was watched",
                                describe_ranks(numbers(moving)), job.seconds);
  } else if (!stopped.empty()) {
    diagnosis.finding = stalled(stopped, those(job, [](const StackSample& it) { return !it.stopped; }));
  } else if (const Ranks odd = odd_ranks(classes, all.size()); !odd.empty()) {
    // They may wait for it in a library that is not known here.
    diagnosis.finding = stalled(odd, classes.front());
  } else {
    diagnosis.gap =
        fmt::format("no rank moved in {:g} s, but none waits in a collective and none is the odd one out", job.seconds);
  }

  if (diagnosis.finding) {
    diagnosis.finding->notes.push_back(
        fmt::format("the ranks stayed so for the {:g} s that they were watched", job.seconds));
    const std::string doubt = way_out(job, *diagnosis.finding);
    diagnosis.finding->hangs = doubt.empty();
    diagnosis.finding->unproved = !doubt.empty();
    if (!doubt.empty()) diagnosis.gap = fmt::format("a look of {:g} s does not prove a hang: {}", job.seconds, doubt);
  } else {
    for (std::size_t i = 0; i < std::min(classes.size(), Finding::kMostSides); ++i)
      diagnosis.places.push_back(say(classes[i]));
  }
  return diagnosis;
}

}  // namespace ranksan::checks
