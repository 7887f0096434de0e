// Part of the preloaded library. A launcher can reap a killed rank and end the others before the supervisor has seen
// any of them go. Only the launcher then knows which went first, and how, so its waits and signals are noted here.
//
// These functions are called in signal handlers too: nothing here may lock or allocate.
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <ctime>

#include "harness/probe/preload/hidden.hpp"
#include "harness/probe/runtime/notes.hpp"

namespace {

using ranksan::probe::Hidden;

constinit Hidden<pid_t(int*)> next_wait{"wait"};
constinit Hidden<pid_t(pid_t, int*, int)> next_waitpid{"waitpid"};
constinit Hidden<pid_t(int*, int, rusage*)> next_wait3{"wait3"};
constinit Hidden<pid_t(pid_t, int*, int, rusage*)> next_wait4{"wait4"};
constinit Hidden<int(pid_t, int)> next_kill{"kill"}, next_killpg{"killpg"};

constinit std::atomic<pid_t> last_failed_child = 0;

void note_numbers(std::string_view label, std::initializer_list<std::int64_t> numbers) {
  const int error = errno;
  char text[96];
  char* end = text;
  for (const std::int64_t number : numbers) {
    end = std::to_chars(end, std::end(text) - 1, number).ptr;
    *end++ = ' ';
  }
  ranksan::probe::note(label, std::string_view(text, end));
  errno = error;
}

pid_t noted(pid_t child, const int* status) {
  if (child <= 0 || status == nullptr || *status == 0 || WIFSTOPPED(*status) || WIFCONTINUED(*status)) return child;
  last_failed_child = child;
  // A rank that exits says so itself.
  if (timespec now{}; WIFSIGNALED(*status) && clock_gettime(CLOCK_MONOTONIC, &now) == 0)
    note_numbers("killed: ", {child, *status, std::int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec});
  return child;
}

// Before the signal, so that the supervisor cannot see the death without the note.
void note_signal(std::int64_t target, int number) {
  if (const pid_t failed = last_failed_child; failed != 0 && number != 0)
    note_numbers("signalled: ", {std::abs(target), number, failed});
}

[[gnu::constructor]] void find_outside_any_handler() {
  [](auto&... hidden) { (hidden.get(), ...); }(next_wait, next_waitpid, next_wait3, next_wait4, next_kill, next_killpg);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

pid_t wait(int* status) { return noted(next_wait.get()(status), status); }

pid_t waitpid(pid_t pid, int* status, int options) { return noted(next_waitpid.get()(pid, status, options), status); }

pid_t wait3(int* status, int options, rusage* usage) noexcept {
  return noted(next_wait3.get()(status, options, usage), status);
}

pid_t wait4(pid_t pid, int* status, int options, rusage* usage) noexcept {
  return noted(next_wait4.get()(pid, status, options, usage), status);
}

int kill(pid_t pid, int number) noexcept {
  note_signal(pid, number);
  return next_kill.get()(pid, number);
}

int killpg(pid_t group, int number) noexcept {
  note_signal(group, number);
  return next_killpg.get()(group, number);
}

}  // extern "C"
#pragma GCC visibility pop
