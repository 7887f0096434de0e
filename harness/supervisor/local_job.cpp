#include "harness/supervisor/local_job.hpp"

#include <poll.h>
#include <sys/utsname.h>

#include <cmath>
#include <stdexcept>
#include <utility>

#include "harness/supervisor/instrumentation.hpp"
#include "harness/trace/secrets.hpp"

namespace ranksan::supervisor {
namespace {

using trace::End;
using trace::kSecond;
using trace::Nanos;

// Waking up costs more than reading does, so a job that moves is looked at less often.
constexpr int kBusyTickMilliseconds = 400, kQuietTickMilliseconds = 100;
constexpr int kCannotStartStatus = 127;

}  // namespace

LocalJob::LocalJob(const Command& command, const std::filesystem::path& traces, const WatchOptions& options,
                   trace::Launch launch)
    : options_(options),
      observer_(traces),
      command_(instrumented(command, traces, observer_.notes_path(), options)),
      launch_(std::move(launch)) {
  if (std::isnan(options.stall_timeout)) throw std::invalid_argument("--stall-timeout must be a number of seconds");
  utsname machine{};
  uname(&machine);
  launch_.host = machine.nodename;
  launch_.command = trace::without_secrets(command.arguments);
  launch_.directory = std::filesystem::current_path() / command.directory;
  launch_.virtual_gpus = options.virtual_gpus;
  launch_.stall_timeout = static_cast<Nanos>(options.stall_timeout * kSecond);
  launch_.share_gpu = options.share_gpu;
}

void LocalJob::start() {
  launch_.time = trace::now();
  observer_.add(launch_);
  try {
    launcher_.emplace(command_, options_.ranks);
  } catch (const std::system_error&) {
    end(End::kExited, kCannotStartStatus);
    throw;
  }
}

void LocalJob::end(const char* how, int status, Nanos time) {
  if (!job().end) observer_.add(End{how, time, status});
}

void LocalJob::stop(Nanos time) { end(End::kStopped, 0, time); }

int LocalJob::wait_and_reap() {
  std::vector<pollfd> events = {{signals_.descriptor(), POLLIN, 0}};
  for (const int descriptor : observer_.descriptors()) events.push_back({descriptor, POLLIN, 0});
  poll(events.data(), events.size(), moving_ ? kBusyTickMilliseconds : kQuietTickMilliseconds);
  int stop = 0;
  while (const auto signal = signals_.next()) {
    if (signal->number != SIGCHLD && !signal->from_terminal) launcher_->forward(signal->number);
    if (signal->asks_to_stop()) stop = signal->number;
  }
  interruptions_ += stop != 0 ? 1 : 0;
  observer_.note_ended(launcher_->reap());
  return stop;
}

bool LocalJob::tick() {
  if (const int signal = wait_and_reap()) {
    interrupted_ = true;
    end(End::kInterrupted, 128 + signal);
  }
  const bool changed = observer_.update();
  for (const trace::GpuMemory& fact : gpu_memory_.look(job())) observer_.add(fact.pid, fact);
  // While ranks still start, each must be seen before it can die.
  moving_ =
      changed && !job().end && !job().processes.empty() && job().time - job().processes.back().start.time > 2 * kSecond;
  // A script may leave its ranks running in the background.
  if (const auto status = launcher_->status(); status && !observer_.has_living_rank()) end(End::kExited, *status);
  if (const auto status = launcher_->abandoned_status(); status && options_.kill) end(End::kExited, *status);
  return changed;
}

void LocalJob::interrupt() {
  if (!std::exchange(interrupted_, true)) launcher_->forward(SIGTERM);
}

void LocalJob::close(const Announcer& announcer) {
  // The job may want to save its state. A second signal ends it at once.
  const Nanos began = trace::now();
  for (bool told = false; interrupted_ && !launcher_->status() && interruptions_ < 2; wait_and_reap()) {
    if (trace::now() - began > 2 * kSecond && !std::exchange(told, true))
      announcer.notice("waiting for the job to stop; interrupt again to end it now");
  }
  // After a success, what still runs is a daemon that the job meant to leave.
  if (job().end->how == End::kExited && job().end->status == 0) {
    launcher_->release();
  } else {
    launcher_->end_job();
  }
  observer_.finish();
}

}  // namespace ranksan::supervisor
