#include "harness/os/command.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

#include "harness/os/processes.hpp"

namespace ranksan::os {
namespace {

std::vector<char*> pointers(std::vector<std::string>& texts) {
  std::vector<char*> result;
  for (std::string& text : texts) result.push_back(text.data());
  result.push_back(nullptr);
  return result;
}

Descriptor memory_file(const std::string& content = "") {
  Descriptor file(memfd_create("ranksan", MFD_CLOEXEC));
  if (!file || pwrite(file.get(), content.data(), content.size(), 0) != std::ssize(content)) {
    throw std::system_error(errno, std::generic_category(), "cannot make a file in memory");
  }
  return file;
}

std::string content_of(const Descriptor& file) { return read_file("/proc/self/fd/" + std::to_string(file.get())); }

/// Made before a fork, since the child must not allocate.
class Execution {
 public:
  explicit Execution(const Command& command) : command_(command), arguments_(command.arguments) {
    for (const auto& [name, value] : command.environment.variables()) variables_.push_back(name + "=" + value);
    argv_ = pointers(arguments_);
    envp_ = pointers(variables_);
  }

  /// Returns only if it fails, with the error.
  int run() {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    for (const auto& [from, to] : {std::pair(command_.input, 0), {command_.output, 1}, {command_.errors, 2}}) {
      if (from >= 0) dup2(from, to);
    }
    char** const own = std::exchange(environ, envp_.data());
    if (command_.directory.empty() || chdir(command_.directory.c_str()) == 0) execvp(argv_[0], argv_.data());
    environ = own;
    return errno;
  }

 private:
  const Command& command_;
  std::vector<std::string> arguments_, variables_;
  std::vector<char*> argv_, envp_;
};

}  // namespace

void become(const Command& command) {
  const int error = Execution(command).run();
  throw CannotStart(error, std::generic_category(), "cannot run " + command.arguments.front());
}

pid_t start(const Command& command) {
  Execution execution(command);
  // posix_spawnp would search this process's PATH, not the command's.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  const Descriptor failure(ends[0]);
  Descriptor report(ends[1]);
  const pid_t pid = fork();
  if (pid == 0) {
    const int error = execution.run();
    [[maybe_unused]] const auto written = write(report.get(), &error, sizeof error);
    _exit(127);
  }
  int error = pid < 0 ? errno : 0;
  report = Descriptor();
  if (pid > 0 && read(failure.get(), &error, sizeof error) > 0) waitpid(pid, nullptr, 0);
  if (error != 0) throw CannotStart(error, std::generic_category(), "cannot run " + command.arguments.front());
  return pid;
}

Finished run(Command command, std::chrono::seconds limit, const std::string& input) {
  const Descriptor in = memory_file(input), out = memory_file(), errors = memory_file();
  command.input = in.get();
  command.output = out.get();
  command.errors = errors.get();
  const pid_t pid = start(command);
  const Descriptor process = watch_process(pid);
  pollfd ended{process.get(), POLLIN, 0};
  const bool in_time = TEMP_FAILURE_RETRY(poll(&ended, 1, static_cast<int>(limit.count() * 1000))) > 0;
  if (!in_time) {
    for (const pid_t descendant : descendants_of(pid)) kill(descendant, SIGKILL);
    kill(pid, SIGKILL);
  }
  int status = 0;
  waitpid(pid, &status, 0);
  return {in_time ? std::optional(shell_status(status)) : std::nullopt, content_of(out), content_of(errors)};
}

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

}  // namespace ranksan::os
