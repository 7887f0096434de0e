// Starts programs. Arguments go to them as they are, never through a shell.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "harness/os/environment.hpp"

namespace ranksan::os {

struct Command {
  std::vector<std::string> arguments;
  Environment environment;
  std::filesystem::path directory;  ///< Empty: this process's.
  // Descriptors for the standard streams. Negative: this process's.
  int input = -1;
  int output = -1;
  int errors = -1;
};

/// The program is missing, or cannot be executed.
struct CannotStart : std::system_error {
  using std::system_error::system_error;
};

/// Throws CannotStart, or std::system_error.
pid_t start(const Command& command);

/// Becomes the program. Throws CannotStart.
[[noreturn]] void become(const Command& command);

struct Finished {
  std::optional<int> status;  ///< As a shell gives it. Empty if it was killed for taking too long.
  std::string output;
  std::string errors;
};

/// Runs a helper to its end, with `input` on its standard input, and collects what it prints.
Finished run(Command command, std::chrono::seconds limit, const std::string& input = "");

/// What a shell makes of a status from waitpid.
int shell_status(int wait_status);

}  // namespace ranksan::os
