#include "harness/supervisor/signals.hpp"

#include <sys/signalfd.h>

#include <initializer_list>

namespace ranksan::supervisor {

Signals::Signals() {
  // Ignoring it would make the kernel discard the job's exit status.
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t watched;
  sigemptyset(&watched);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD}) {
    // What is ignored, as under nohup, stays so, and the job inherits that.
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) sigaddset(&watched, number);
  }
  sigprocmask(SIG_BLOCK, &watched, &previous_);
  descriptor_ = trace::Descriptor(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
}

Signals::~Signals() {
  while (next()) {
  }
  sigprocmask(SIG_SETMASK, &previous_, nullptr);
}

std::optional<Signals::Signal> Signals::next() {
  signalfd_siginfo info{};
  if (read(descriptor_.get(), &info, sizeof info) != sizeof info) return std::nullopt;
  return Signal{static_cast<int>(info.ssi_signo), info.ssi_code == SI_KERNEL};
}

}  // namespace ranksan::supervisor
