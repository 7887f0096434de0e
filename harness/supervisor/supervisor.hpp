// Runs a job and follows its traces. It acts on the job only where that is stuck for good, or it is told to.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "harness/findings/result.hpp"
#include "harness/findings/verdict.hpp"
#include "harness/os/command.hpp"
#include "harness/supervisor/announcer.hpp"
#include "harness/supervisor/output/out_folder.hpp"

namespace ranksan::supervisor {

struct WatchOptions {
  static constexpr int kMostRanks = 1024;
  static constexpr int kMostVirtualGpus = 64;

  int ranks = 0;  ///< Start this many copies of the command. Zero: the command starts its own ranks.
  int virtual_gpus = 0;
  std::uint64_t gpu_memory = 0;
  bool share_gpu = false;
  bool trace_kernels = false;
  std::optional<bool> check_races;  ///< By default, only on virtual GPUs.
  std::uint32_t stream_seed = 0;    ///< Unless it is zero, virtual GPUs delay their streams as it decides.
  double stall_timeout = 300;       ///< In seconds.
  bool ends_stalls = false;         ///< At the stall timeout. Otherwise a stall is a warning for as long as it lasts.
  bool disposable = false;  ///< A test, which has nothing to save: it is killed at a hang, or when asked to stop.
  bool kill = true;         ///< False: it only observes.
  findings::Policy policy;
  /// Asked every tick, if it is set. Once it says so, the job is killed and counts as a success.
  std::function<bool()> has_done_enough;
};

/// Throws if the job cannot be started. One job at a time in a process, since it takes the signals and the orphans.
findings::RunResult watch(const os::Command& command, const OutFolder& out, const WatchOptions& options,
                          const Listener& listener = {});

/// Judges a saved run again. Each path is its folder or a node's, a trace folder, or one of its traces.
findings::RunResult judge_saved(const std::vector<std::filesystem::path>& paths, const findings::Policy& policy);

/// The status from 4 to 125 that the job ended with by itself, if it did. A script may requeue the job by it.
std::optional<int> own_status(const trace::Job& job);

/// Whether a signal, such as Ctrl-C, ended the run.
bool was_interrupted(const findings::RunResult& result);

}  // namespace ranksan::supervisor
