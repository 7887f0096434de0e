#include "harness/supervisor/cluster/node.hpp"

#include <fmt/format.h>

#include <utility>

#include "harness/supervisor/cluster/leader.hpp"
#include "harness/supervisor/cluster/membership.hpp"
#include "harness/supervisor/local/instrumentation.hpp"
#include "harness/supervisor/local/local_job.hpp"

namespace ranksan::supervisor {
namespace {

class NodeWatch {
 public:
  NodeWatch(const os::Command& command, const OutFolder& out, const Topology& topology, const WatchOptions& options,
            const Listener& listener, const Publisher& publisher)
      : topology_(topology),
        options_(options),
        listener_(listener),
        publisher_(publisher),
        announcer_(listener, options.policy.suppressions),
        local_(command, traces_.path(), options, listener, {.nodes = topology.nodes, .node_rank = topology.rank}),
        membership_(out, topology, traces_) {}

  int run() {
    start();
    // A node that the others gave up on runs to its own end.
    while (!outcome_ || !local_.job().end) {
      serve();
      if (!outcome_) confer();
      if (outcome_ && options_.kill && options_.ends_stalls) local_.stop(trace::now());
    }
    local_.close();
    return own_status(local_.job()).value_or(outcome_->status);
  }

 private:
  const RunFolder& run_folder() const { return membership_.run_folder(); }

  void start() {
    try {
      local_.start();
    } catch (const std::system_error&) {
      // The others need not wait for this node.
      membership_.start();
      throw;
    }
    membership_.start();
  }

  void serve() {
    const trace::Nanos time = trace::now();
    local_.tick();
    membership_.reached(time, local_.job().end.has_value());
    if (local_.job().end && ended_at_ == 0) {
      ended_at_ = time;
      interruptions_at_end_ = local_.interruptions();
    }
    if (time - last_read_ < heartbeat_period(topology_.nodes) / 2) return;
    last_read_ = time;
    local_.shielded([&] { obey(run_folder().orders()); });
  }

  void obey(const Orders& orders) {
    if (orders.stop && options_.kill) local_.stop(trace::now());
    if (const auto own = orders.releases.find(membership_.name()); own != orders.releases.end() && options_.kill)
      local_.observer().force_timeouts(own->second);
    const auto own = orders.suspects.find(membership_.name());
    const bool inspect = std::exchange(inspection_, orders.inspection) != orders.inspection;
    local_.observer().look(own != orders.suspects.end() ? own->second : std::vector<int>(), inspect);
  }

  // A file system that fails must not harm the job.
  void confer() {
    if (std::exchange(last_conferred_, last_read_) == last_read_) return;
    std::string failure = membership_.failure();
    try {
      if (membership_.is_heard()) follow_or_lead();
    } catch (const std::exception& error) {
      failure = error.what();
    }
    if (failure.empty()) last_success_ = trace::now();
    if (!failure.empty() && !std::exchange(failure_told_, true)) announcer_.notice(failure);
    if (outcome_ || ended_at_ == 0) return;
    if (!membership_.has_joined() ||
        trace::now() - std::max(last_success_, ended_at_) >= long_silence(topology_.nodes)) {
      traces_.keep();
      judge_alone(fmt::format("{}; this node's traces are in {}", failure, traces_.path().string()));
    } else if (must_leave()) {
      judge_alone("this node left before the others had ended");
    }
  }

  // A scheduler may wait for this process before it ends the other nodes, or replaces this one.
  bool must_leave() const {
    // Time for a new leader to take over from a lost one, and to find that one silent.
    const trace::Nanos patience = 2 * long_silence(topology_.nodes) + 3 * trace::kSecond;
    const bool in_trouble = local_.job().end->status != 0 || local_.interruptions() > 0;
    return local_.interruptions() > std::max(interruptions_at_end_, 1) ||
           (in_trouble && trace::now() - ended_at_ >= patience);
  }

  void follow_or_lead() {
    outcome_ = run_folder().outcome();
    if (outcome_) return publisher_.repeat(*outcome_);
    const RunFolder::Lead lead = run_folder().lead();
    if (std::exchange(term_, lead.term) != lead.term) leaders_heartbeat_ = {};
    if (lead.node != membership_.name()) {
      leader_.reset();
      if (lead.term > 0) leaders_heartbeat_.hear(run_folder().heartbeat(lead.node));
      if (lead.term == 0 || leaders_heartbeat_.silence() >= long_silence(topology_.nodes))
        run_folder().try_to_lead(lead.term + 1, membership_.name());
      return;
    }
    if (!leader_) leader_.emplace(run_folder(), topology_, options_, listener_, [this] { serve(); });
    const auto result = leader_->lead();
    // A leader that was only cut off for a while may have been replaced.
    if (!result || run_folder().lead().term != term_) return;
    outcome_ = publisher_.publish(*result);
    run_folder().post(*outcome_);
  }

  void judge_alone(const std::string& reason) {
    auto result = Monitor(local_.observer().job(), options_, listener_, {}).conclude();
    result.gaps.push_back(reason);
    if (result.verdict == findings::Verdict::kClean) result.verdict = findings::Verdict::kInconclusive;
    outcome_ = publisher_.publish(result);
  }

  const Topology& topology_;
  const WatchOptions& options_;
  const Listener& listener_;
  const Publisher& publisher_;
  Announcer announcer_;
  LiveTraces traces_;
  LocalJob local_;
  Membership membership_;
  std::optional<Leader> leader_;
  std::optional<Outcome> outcome_;
  Liveness leaders_heartbeat_;
  int term_ = 0;
  int interruptions_at_end_ = 0;
  trace::Nanos inspection_ = 0;
  trace::Nanos last_read_ = 0;
  trace::Nanos last_conferred_ = 0;
  trace::Nanos last_success_ = trace::now();
  trace::Nanos ended_at_ = 0;
  bool failure_told_ = false;
};

}  // namespace

int watch_node(const os::Command& command, const OutFolder& out, const Topology& topology, const WatchOptions& options,
               const Listener& listener, const Publisher& publisher) {
  return NodeWatch(with_parts(command, options), out, topology, options, listener, publisher).run();
}

}  // namespace ranksan::supervisor
