// Runs a job, follows its traces, and ends it once it provably hangs.
#pragma once

#include <filesystem>
#include <vector>

#include "harness/checks/result.hpp"
#include "harness/checks/verdict.hpp"
#include "harness/supervisor/announcer.hpp"
#include "harness/supervisor/command.hpp"
#include "harness/supervisor/out_folder.hpp"

namespace ranksan::supervisor {

struct WatchOptions {
  static constexpr int kMostRanks = 1024;
  static constexpr int kMostVirtualGpus = 64;

  int ranks = 0;  ///< Start this many copies of the command. Zero: the command starts its own ranks.
  int virtual_gpus = 0;
  std::uint64_t gpu_memory = 0;
  bool share_gpu = false;
  bool trace_kernels = false;
  double stall_timeout = 300;  ///< In seconds.
  bool kill = true;
  checks::Policy policy;
};

/// Throws if the job cannot be started. One job at a time in a process, since it takes the signals and the orphans.
checks::RunResult watch(const Command& command, const OutFolder& out, const WatchOptions& options,
                        const Listener& listener = {});

/// Judges a saved run again. Each path is its folder or a node's, a trace folder, or one of its traces.
checks::RunResult judge_saved(const std::vector<std::filesystem::path>& paths, const checks::Policy& policy);

/// Whether a signal, such as Ctrl-C, ended the run.
bool was_interrupted(const checks::RunResult& result);

}  // namespace ranksan::supervisor
