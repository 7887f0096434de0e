#pragma once

#include <filesystem>

#include "harness/supervisor/supervisor.hpp"

namespace ranksan::supervisor {

/// The command, with the parts for the PyTorch that it will load. Building them can take minutes.
/// Throws UnfitPyTorch.
os::Command with_parts(os::Command command, const WatchOptions& options);

/// The command, with the variables that bring the probe and any virtual GPUs into its processes.
os::Command instrumented(os::Command command, const std::filesystem::path& traces, const std::filesystem::path& notes,
                         const WatchOptions& options);

/// `launch`, with what the command and the options say. Throws std::invalid_argument.
trace::Launch describe_launch(const os::Command& command, const WatchOptions& options, trace::Launch launch = {});

}  // namespace ranksan::supervisor
