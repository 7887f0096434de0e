#include "harness/supervisor/supervisor.hpp"

#include "harness/supervisor/local/instrumentation.hpp"
#include "harness/supervisor/local/local_job.hpp"
#include "harness/supervisor/monitor.hpp"
#include "harness/supervisor/output/recording.hpp"

namespace ranksan::supervisor {

findings::RunResult watch(const os::Command& command, const OutFolder& out, const WatchOptions& options,
                          const Listener& listener) {
  const os::Command prepared = with_parts(command, options);
  Recording recording(out);
  LocalJob local(prepared, recording.path(), options, listener);
  Monitor monitor(local.observer().job(), options, listener,
                  [&](const auto& suspects, bool inspect) { local.observer().look(suspects, inspect); });
  local.start();
  while (!local.job().end) {
    const bool changed = local.tick();
    local.shielded([&] {
      const Monitor::Action action = local.job().end ? Monitor::Action() : monitor.decide(changed);
      if (action.stop) local.stop(local.job().time);
      local.observer().force_timeouts(action.timeouts);
      if (options.has_done_enough && options.has_done_enough()) local.shorten();
    });
  }
  local.close();
  local.shielded([&] {
    if (const auto failure = recording.finish()) local.observer().add(trace::Gap{*failure, /*partial=*/true});
  });
  return monitor.conclude();
}

std::optional<int> own_status(const trace::Job& job) {
  // Below are the verdicts, and above are a shell's own.
  constexpr int kLeast = 4, kMost = 125;
  return job.end && job.end->status >= kLeast && job.end->status <= kMost ? std::optional(job.end->status)
                                                                          : std::nullopt;
}

bool was_interrupted(const findings::RunResult& result) {
  return result.job->end && result.job->end->how == trace::End::kInterrupted;
}

}  // namespace ranksan::supervisor
