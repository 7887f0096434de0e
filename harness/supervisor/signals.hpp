#pragma once

#include <csignal>
#include <optional>

#include "harness/trace/descriptor.hpp"

namespace ranksan::supervisor {

/// While it lives, the signals that a job may be sent wait in a descriptor instead of ending this process.
class Signals {
 public:
  struct Signal {
    int number = 0;
    bool from_terminal = false;  ///< Then the job has had it too.
    bool asks_to_stop() const { return number != SIGCHLD && number != SIGUSR1 && number != SIGUSR2; }
  };

  Signals();
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals();

  int descriptor() const { return descriptor_.get(); }
  std::optional<Signal> next();

 private:
  sigset_t previous_{};
  trace::Descriptor descriptor_;
};

}  // namespace ranksan::supervisor
