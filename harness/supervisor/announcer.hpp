#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/checks/judge.hpp"
#include "harness/checks/suppressions.hpp"

namespace ranksan::supervisor {

/// What a caller wants to hear while a job runs. Either may be empty.
struct Listener {
  std::function<void(const checks::Finding&)> finding;  ///< Once for each.
  std::function<void(const std::string&)> notice;
};

/// The checks judge the whole job afresh each time. This tells the listener only what is new.
class Announcer {
 public:
  Announcer(const Listener& listener, const checks::Suppressions& suppressions)
      : listener_(listener), suppressions_(suppressions) {}

  /// Until the `last` time, it holds back a finding that later evidence may still change.
  void tell(std::vector<checks::Finding>& findings, trace::Nanos time, bool last);
  void tell_waiting(const checks::Waiting& waiting, trace::Nanos stall_timeout) const;
  void notice(const std::string& text) const;

 private:
  struct Known {
    checks::Finding finding;
    trace::Nanos since = 0;
    bool told = false;
  };

  const Listener& listener_;
  const checks::Suppressions& suppressions_;
  std::map<std::pair<int, checks::Kind>, Known> known_;
};

}  // namespace ranksan::supervisor
