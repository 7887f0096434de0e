// Writes small traces by hand, as the probe would record them.
#pragma once

#include <gmock/gmock.h>

#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "harness/checks/judge.hpp"
#include "harness/trace/format/hash.hpp"
#include "harness/trace/read/job.hpp"

namespace ranksan::checks::test {

using trace::Op;
using trace::Signature;
using trace::SiteId;
using Ranks = std::vector<int>;

constexpr std::uint8_t kFloat = 6, kSum = 0, kMax = 4;
constexpr trace::Nanos kMillisecond = trace::kSecond / 1000;

inline Signature all_reduce(std::int64_t elements = 1, std::uint8_t reduction = kSum) {
  return {.op = Op::kAllReduce, .dtype = kFloat, .reduction = reduction, .elements = elements};
}
inline Signature barrier() { return {.op = Op::kBarrier}; }
inline Signature message(Op op, int peer, std::int64_t elements = 1) {
  return {.op = op, .dtype = kFloat, .root = peer, .elements = elements};
}
inline Signature on_nccl(Signature signature) {
  signature.nccl = true;
  return signature;
}

class Script {
 public:
  static constexpr int kLoopLine = 10, kForwardLine = 11, kBackwardLine = 12;
  static constexpr std::uint32_t kDefaultGroup = 1, kModel = 1;
  static inline const trace::Block kLoop{kLoopLine, true, "for batch in loader:"};

  /// One rank's side of the script.
  class Rank {
   public:
    Rank(Script& script, trace::Process& process) : script_(script), process_(process) {}

    int pid() const { return process_.start.pid; }
    const trace::Progress& progress() const { return progress_; }
    void add(trace::Fact fact) { script_.job->add(&process_, std::move(fact)); }

    std::uint64_t issue(Signature what, SiteId site, std::uint32_t group = kDefaultGroup,
                        std::uint8_t flags = trace::kBlocking, std::int8_t device = -1) {
      const bool is_message = trace::is_point_to_point(what.op);
      auto& [sequence, history] = orders_[{group, is_message ? what.op : Op::kBarrier, is_message ? what.root : 0}];
      process_.add({.time = script_.tick(),
                    .flags = flags,
                    .device = device,
                    .group = group,
                    .id = ++last_id_,
                    .site = site,
                    .sequence = sequence++,
                    .history = history,
                    .progress = progress_,
                    .signature = what});
      history = trace::hash_of(history, trace::agreement_key(what));
      return last_id_;
    }
    void mark(std::uint64_t id, trace::ActivityType type) {
      process_.add({.time = script_.tick(), .type = type, .id = id});
    }
    void complete(std::uint64_t id) { mark(id, trace::ActivityType::kCompleted); }
    void fail(std::uint64_t id) { mark(id, trace::ActivityType::kFailed); }
    void run(Signature what, SiteId site, std::uint32_t group = kDefaultGroup) { complete(issue(what, site, group)); }
    /// A Gloo send or receive, and the wait for it.
    void block_in(Signature what, SiteId site) {
      begin(trace::SpanKind::kWait, site, issue(what, site, kDefaultGroup, 0));
    }

    std::uint64_t begin(trace::SpanKind kind, SiteId site, std::uint64_t subject = 0) {
      progress_.forwards += kind == trace::SpanKind::kForward ? 1 : 0;
      progress_.backwards += kind == trace::SpanKind::kBackward ? 1 : 0;
      if (kind == trace::SpanKind::kBackward && std::exchange(trained_, progress_.pass) != progress_.pass) {
        add(trace::PassTrained{progress_.pass, progress_});
      }
      process_.add({.time = script_.tick(),
                    .type = trace::ActivityType::kSpanBegan,
                    .span = kind,
                    .id = ++last_id_,
                    .site = site,
                    .sequence = subject,
                    .progress = progress_});
      return last_id_;
    }
    void end(std::uint64_t span) { mark(span, trace::ActivityType::kSpanEnded); }

    void forward(std::vector<std::uint64_t> rows = {}) {
      const SiteId site = script_.line(kForwardLine, {kLoop});
      progress_.batches += progress_.pass != 0 ? 1 : 0;
      end(begin(trace::SpanKind::kForward, site));
      if (!rows.empty()) add(trace::Samples{kModel, progress_, site, std::move(rows)});
    }
    /// Returns the gradients' reduction, which it leaves pending unless it `completes`.
    std::uint64_t backward(bool completes = true) {
      const SiteId site = script_.line(kBackwardLine, {kLoop});
      const auto span = begin(trace::SpanKind::kBackward, site);
      const auto reduction = issue(all_reduce(161), site, kDefaultGroup, trace::kInBackward);
      if (completes) {
        complete(reduction);
        end(span);
      }
      return reduction;
    }
    void step(std::vector<std::uint64_t> rows = {}) {
      forward(std::move(rows));
      backward();
    }
    std::uint64_t hang_in_step() {
      forward();
      return backward(false);
    }

    void begin_pass(trace::Pass pass = {}, std::uint64_t order = 0) {
      pass.id = ++progress_.pass;
      progress_.batches = 0;
      add(pass);
      add(trace::PassOrder{pass.id, order, 64});
    }
    void exhaust() { add(trace::PassExhausted{progress_.pass, progress_.batches, progress_}); }
    void digest(std::uint32_t step, std::vector<std::uint64_t> parameters, bool local_steps = false) {
      add(trace::Digest{kModel, step, step, local_steps, false, 0, std::move(parameters)});
    }

    void exit(const char* how, std::string text, SiteId site) {
      add(trace::Exit{how, std::move(text), site, script_.tick(), progress_});
    }
    void destroy_group(SiteId site) { add(trace::GroupDestroyed{kDefaultGroup, site, script_.tick(), progress_}); }
    void vanish(int wait_status) { add(trace::Gone{pid(), script_.tick(), wait_status}); }
    void be_dismissed(int wait_status) { add(trace::Gone{pid(), script_.tick(), wait_status, true}); }
    void finish(int status = 0) {
      add(trace::Finish{script_.tick(), status});
      vanish(status << 8);
    }

   private:
    Script& script_;
    trace::Process& process_;
    trace::Progress progress_;
    std::uint32_t trained_ = 0;
    std::uint64_t last_id_ = 0;
    std::map<std::tuple<std::uint32_t, Op, int>, std::pair<std::uint64_t, std::uint64_t>> orders_;
  };

  explicit Script(int size) {
    job->launch.stall_timeout = 300 * trace::kSecond;
    Ranks everyone(size);
    std::iota(everyone.begin(), everyone.end(), 0);
    for (const int index : everyone) {
      Rank& rank = ranks.emplace_back(*this, job->processes.emplace_back());
      rank.add(trace::Start{tick(), 100 + index});
      rank.add(trace::Join{index, size});
      rank.add(trace::Model{kModel, "DDP", everyone, {"weight", "bias"}, {}, line(5), {160, 1}});
    }
    create_group(kDefaultGroup, everyone);
  }

  Rank& operator[](int rank) { return ranks[rank]; }
  trace::Nanos tick() { return job->time += tick_length; }
  void wait(double seconds) { job->time += static_cast<trace::Nanos>(seconds * trace::kSecond); }
  void end(int status = 0, const char* how = trace::End::kExited) { job->end = trace::End{how, tick(), status}; }

  SiteId line(int number, std::vector<trace::Block> blocks = {}) {
    job->resolved_sites[number] = {{.file = "train.py", .line = number, .user = true, .blocks = std::move(blocks)}};
    return number;
  }
  void create_group(std::uint32_t id, const Ranks& members) {
    for (const int member : members) {
      ranks[member].add(
          trace::Group{id, std::to_string(id - 1), 0, members, static_cast<int>(members.size()), "", -1, 0, tick()});
      ranks[member].run({.op = Op::kCreateGroup}, line(1), id);
    }
  }
  void train(int steps) {
    for (int step = 0; step < steps; ++step) {
      for (Rank& rank : ranks) rank.step();
    }
  }

  Judgement judgement() const {
    Judgement found = judge().judge();
    EXPECT_THAT(judge().failures(), testing::IsEmpty());
    return found;
  }
  std::vector<Finding> findings() const { return judgement().findings; }
  RunResult result() const { return judge().conclude(findings(), {}); }
  Judge& judge() const { return *(judge_ ? judge_ : judge_ = std::make_unique<Judge>(job)); }

  std::shared_ptr<trace::Job> job = std::make_shared<trace::Job>();
  std::deque<Rank> ranks;
  /// The ranks take turns, so over many steps of this length the last one would be a straggler.
  trace::Nanos tick_length = kMillisecond;

 private:
  mutable std::unique_ptr<Judge> judge_;  ///< Made at first use, since a test may bring its own.
};

inline std::string summary(const Finding& finding) {
  return std::string(finding.kind->name) + " of " + describe_ranks(finding.ranks);
}

/// As in "uneven-batches of rank 1", or "clean".
inline std::string summary(const Script& script) {
  std::string text;
  for (const Finding& finding : script.findings()) text += (text.empty() ? "" : "; ") + summary(finding);
  return text.empty() ? "clean" : text;
}

/// The first finding's lines.
inline std::vector<int> lines(const Script& script) {
  const auto findings = script.findings();
  std::vector<int> numbers;
  for (const Side& side : findings.at(0).sides) numbers.push_back(side.frame.line);
  return numbers;
}

}  // namespace ranksan::checks::test
