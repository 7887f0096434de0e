#include "harness/supervisor/launcher.hpp"

#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <system_error>

#include "harness/supervisor/processes.hpp"

namespace ranksan::supervisor {
namespace {

// Time for the other ranks to fail in the same way, or to show what they wait for.
constexpr trace::Nanos kGrace = 3 * trace::kSecond / 2;

// The socket never listens. Holding it keeps other programs off the port until rank 0 does.
int reserve_port(trace::Descriptor& holder) {
  holder = trace::Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  const int on = 1;
  if (bind(holder.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      getsockname(holder.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot find a free port on 127.0.0.1");
  }
  return ntohs(address.sin_port);
}

}  // namespace

Launcher::Launcher(const Command& command, int ranks) : earlier_(descendants_of(getpid())) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  try {
    if (ranks == 0) {
      running_.push_back(start(command));
    } else {
      start_ranks(command, ranks);
    }
  } catch (...) {
    end_job();
    throw;
  }
}

Launcher::~Launcher() {
  if (!released_) end_job();
}

void Launcher::start_ranks(Command command, int ranks) {
  Environment& environment = command.environment;
  environment.set("MASTER_ADDR", "127.0.0.1");
  environment.set("MASTER_PORT", std::to_string(reserve_port(port_)));
  environment.set("TORCHELASTIC_RUN_ID", "ranksan");
  environment.set("GROUP_WORLD_SIZE", "1");
  for (const char* name : {"GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"})
    environment.set(name, "0");
  for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"})
    environment.set(name, std::to_string(ranks));
  environment.unset("TORCHELASTIC_USE_AGENT_STORE");
  environment.set_default("GLOO_SOCKET_IFNAME", "lo");
  if (ranks > 1) environment.set_default("OMP_NUM_THREADS", "1");
  for (int rank = 0; rank < ranks; ++rank) {
    for (const char* name : {"RANK", "LOCAL_RANK", "ROLE_RANK"}) environment.set(name, std::to_string(rank));
    running_.push_back(start(command));
  }
}

std::map<pid_t, int> Launcher::reap() {
  std::map<pid_t, int> ended;
  int wait_status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
    // Taking a stack stops a process for a moment.
    if (WIFSTOPPED(wait_status)) continue;
    ended[pid] = wait_status;
    if (std::erase(running_, pid) > 0 && status_ == 0 && wait_status != 0) {
      status_ = shell_status(wait_status);
      failed_at_ = trace::now();
    }
  }
  return ended;
}

void Launcher::forward(int signal) const {
  for (const pid_t pid : running_) kill(pid, signal);
}

std::optional<int> Launcher::status() const { return running_.empty() ? std::optional(status_) : std::nullopt; }

std::optional<int> Launcher::abandoned_status() const {
  return status_ != 0 && !running_.empty() && trace::now() - failed_at_ >= kGrace ? std::optional(status_)
                                                                                  : std::nullopt;
}

void Launcher::end_job() {
  end_descendants(earlier_);
  running_.clear();
  released_ = true;
}

}  // namespace ranksan::supervisor
