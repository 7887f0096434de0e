#include "harness/probe/c10d/timeouts.hpp"

#include <ATen/ops/empty.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "harness/probe/c10d/completion_nccl.hpp"
#include "harness/probe/c10d/store_waits.hpp"

namespace ranksan::probe {
namespace {

using namespace std::chrono_literals;

// Gloo closes all of a context's connections when any wait in it times out. A group has a context for each network
// interface, and a tag picks one.
void time_out_gloo(c10d::Backend& backend) {
  // One too many costs a failed receive, and one too few leaves a wait open.
  constexpr int kMostInterfaces = 16;
  std::vector<at::Tensor> buffer = {at::empty({1})};
  for (int context = 0; context < kMostInterfaces; ++context) {
    try {
      backend.recvAnysource(buffer, INT_MAX - context)->wait(1ms);
    } catch (const std::exception&) {
      continue;  // That is the timeout.
    }
  }
}

std::string nccl_setting(const std::string& name, const char* fallback) {
  for (const char* prefix : {"TORCH_NCCL_", "NCCL_"}) {
    if (const char* value = std::getenv((prefix + name).c_str())) return value;
  }
  return fallback;
}

std::atomic<pid_t> survivor = 0;

// PyTorch's own watchdog would sleep for a minute between the timeout and this.
void act_as_watchdog(c10d::Backend& backend, bool enqueued, const std::string& message) {
  const std::string handling = survivor == getpid() ? "2" : nccl_setting("ASYNC_ERROR_HANDLING", "3");
  const bool has_watchdog = handling != "0" && nccl_setting("BLOCKING_WAIT", "0") == "0";
  if (!has_watchdog || (!enqueued && handling != "2")) return;
  const std::string line = message + '\n';
  [[maybe_unused]] const auto written = write(STDERR_FILENO, line.data(), line.size());
  if (handling == "2") return backend.abort();
  // The launcher ends the other ranks once this one is gone, and they have dumps to write too.
  if (dump_flight_recorder(backend)) std::this_thread::sleep_for(1s);
  std::abort();
}

}  // namespace

void survive_timeouts() { survivor = getpid(); }

void time_out(const trace::Activity& collective, Group& group, const std::string& message) {
  const trace::Signature& what = collective.signature;
  const Group::Caller caller = group.caller(what.nccl);
  const bool returned = collective.type == trace::ActivityType::kReturned;
  if ((what.op == trace::Op::kCreateGroup || (what.nccl && !returned)) && fail_store_wait(caller.thread, message))
    return;
  if (caller.backend == nullptr || (group.destroyed() && (what.nccl || trace::is_point_to_point(what.op)))) return;
  if (what.nccl) {
    if (returned || what.op == trace::Op::kBarrier) act_as_watchdog(*caller.backend, returned, message);
  } else if (caller.backend->getBackendName() == "gloo") {
    time_out_gloo(*caller.backend);
  }
}

}  // namespace ranksan::probe
