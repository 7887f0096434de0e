// A store keeps its deadline on the waiting thread's stack, and has no call that ends a wait. So a signal's handler
// throws, and only where that is the same as a throw from the system call: in a sleep that has just been interrupted.
#include "harness/probe/c10d/store_waits.hpp"

#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <span>
#include <string_view>
#include <thread>

#include "harness/probe/runtime/recorder.hpp"

namespace ranksan::probe {
namespace {

struct StoreState {
  std::string message;
  std::atomic<bool> armed = false;
};

bool was_asleep(const ucontext_t& context) {
  const auto& registers = context.uc_mcontext.gregs;
  constexpr std::array<unsigned char, 2> kSystemCall = {0x0f, 0x05};
  const auto* after = reinterpret_cast<const unsigned char*>(registers[REG_RIP]);
  return registers[REG_RAX] == -EINTR &&
         std::memcmp(after - kSystemCall.size(), kSystemCall.data(), kSystemCall.size()) == 0;
}

bool is_in_store(void* address) {
  Dl_info found{};
  const std::string_view name = dladdr(address, &found) != 0 && found.dli_sname != nullptr ? found.dli_sname : "";
  return name.starts_with("_ZN4c10d") && name.find("Store") != name.npos;
}

void on_signal(int, siginfo_t*, void* context) {
  if (!was_asleep(*static_cast<ucontext_t*>(context))) return;
  // Only the frames between the system call and the store's own matter, and this runs in a signal handler.
  constexpr std::size_t kFramesSearched = 16;
  std::array<void*, kFramesSearched> frames{};
  const std::span innermost(frames.data(), backtrace(frames.data(), frames.size()));
  auto& state = immortal<StoreState>();
  if (std::ranges::any_of(innermost, is_in_store) && state.armed.exchange(false))
    C10_THROW_ERROR(DistStoreError, state.message);
}

}  // namespace

bool fail_store_wait(pthread_t thread, const std::string& message) {
  // A store that polls is asleep nearly all of the time.
  constexpr int kTries = 20;
  constexpr std::chrono::milliseconds kPause{10};
  const int number = SIGRTMAX - 5;
  struct sigaction action{};
  if (sigaction(number, nullptr, &action) != 0 || (action.sa_handler != SIG_DFL && action.sa_sigaction != on_signal))
    return false;
  // It stays, since the thread may have the signal blocked and take it later.
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER;
  sigaction(number, &action, nullptr);

  auto& state = immortal<StoreState>();
  state.message = message;
  state.armed = true;
  for (int i = 0; i < kTries && state.armed && pthread_kill(thread, number) == 0; ++i)
    std::this_thread::sleep_for(kPause);
  return !state.armed.exchange(false);
}

}  // namespace ranksan::probe
