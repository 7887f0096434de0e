#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "harness/supervisor/announcer.hpp"
#include "harness/supervisor/supervisor.hpp"

namespace ranksan::supervisor {

/// Judges a live job as often as is cheap, and tells the listener what is new.
class Referee {
 public:
  /// Measures what the suspects use from the first call on, and stops when there are none. With `inspect`, it
  /// returns once the job holds their stacks.
  using Look = std::function<void(const std::vector<const trace::Process*>& suspects, bool inspect)>;

  /// How long ranks wait before a person is told.
  static constexpr trace::Nanos kStallNotice = 10 * trace::kSecond;

  Referee(std::shared_ptr<const trace::Job> job, const WatchOptions& options, const Listener& listener, Look look);

  /// Call it every tick, with whether the job did anything. Returns whether the job cannot go on.
  bool finds_hang(bool changed);
  /// Once the job has ended.
  checks::RunResult conclude();

  const Announcer& announcer() const { return announcer_; }

 private:
  bool look_at_stall(const std::optional<checks::Waiting>& waiting);

  std::shared_ptr<const trace::Job> job_;
  const checks::Policy& policy_;
  Announcer announcer_;
  Look look_;
  trace::Nanos last_change_ = 0;
  trace::Nanos last_judged_ = 0;
  trace::Nanos judging_cost_ = 0;
  trace::Nanos stall_duration_ = 0;
  int looks_ = 0;
  bool stall_told_ = false;
};

}  // namespace ranksan::supervisor
