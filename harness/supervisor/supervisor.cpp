#include "harness/supervisor/supervisor.hpp"

#include "harness/supervisor/instrumentation.hpp"
#include "harness/supervisor/local_job.hpp"
#include "harness/supervisor/referee.hpp"

namespace ranksan::supervisor {

checks::RunResult watch(const Command& command, const OutFolder& out, const WatchOptions& options,
                        const Listener& listener) {
  const Command prepared = with_parts(command, options);
  LocalJob local(prepared, out.fresh_trace_folder(), options);
  Referee referee(local.observer().job(), options, listener, [&](const auto& suspects, bool inspect) {
    std::vector<int> pids;
    for (const trace::Process* suspect : suspects) pids.push_back(suspect->start.pid);
    local.observer().look(pids, inspect);
  });
  local.start();
  while (!local.job().end) {
    const bool changed = local.tick();
    if (!local.job().end && referee.finds_hang(changed) && options.kill) local.stop(local.job().time);
  }
  local.close(referee.announcer());
  return referee.conclude();
}

bool was_interrupted(const checks::RunResult& result) {
  return result.job->end && result.job->end->how == trace::End::kInterrupted;
}

}  // namespace ranksan::supervisor
