// The program's side of the pytest plug-in, which is harness/python/ranksan/pytest_plugin.
#pragma once

#include <filesystem>

#include "harness/supervisor/supervisor.hpp"

namespace ranksan::suite {

/// Becomes pytest, with all that a job needs but a place to record in.
[[noreturn]] void host_tests(const os::Command& pytest, const supervisor::WatchOptions& options);

/// Watches the jobs of the parent's tests, one after another, until it says to stop or is gone. They talk in lines of
/// JSON, on the standard streams. Each of xdist's workers has one of these, and shares the folder of the first.
void watch_tests(const std::filesystem::path& out, bool is_first, supervisor::WatchOptions options);

}  // namespace ranksan::suite
