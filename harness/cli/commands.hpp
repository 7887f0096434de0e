// What each command does, once its arguments are parsed. Each returns the exit status.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "harness/supervisor/supervisor.hpp"
#include "reports/console.hpp"

namespace ranksan::cli {

enum ExitStatus { kClean = 0, kFaulty = 1, kWrongUse = 2, kInconclusive = 3 };

struct Arguments {
  std::string out;  ///< Empty: the first free default.
  supervisor::WatchOptions watch;
  std::string suppressions;
  std::string on_finding;
  std::string reference;
  std::uint32_t steps = 0;  ///< Zero: all.
  int nodes = 0;            ///< Zero: as the launcher says.
  std::string gpus = "auto";
  std::vector<std::string> words;  ///< The job's command, the scenarios, the paths or the kind.
};

/// Locks the folder, and checks that the reports can be written there.
supervisor::OutFolder open_out(const Arguments& arguments);
/// Likewise, for a user's job, whose earlier runs are kept.
supervisor::OutFolder open_run_out(const Arguments& arguments);
/// Prints a result that is complete, and writes its reports.
int present(const findings::RunResult& result, const Arguments& arguments);
int present(const findings::RunResult& result, const std::filesystem::path& out, reports::Console& console);

int run(const Arguments& arguments);
int test(const Arguments& arguments);
/// `shared_out` is the folder of the session that an xdist worker belongs to.
int pytest(const Arguments& arguments, const std::string& shared_out);
int report(const Arguments& arguments);
int explain(const Arguments& arguments);

}  // namespace ranksan::cli
