// The command line and main() of a C++ scenario.
#pragma once

#include <functional>
#include <variant>
#include <vector>

namespace scenario {

enum class Variant { bug, fixed };

/// A count, or a flag.
struct Option {
  const char* name;
  std::variant<int*, bool*> value;
  const char* help;
};

/// Parses `--variant` and the options, and trains. Returns the exit status.
int run(int argc, char** argv, const std::function<void(Variant)>& train, const std::vector<Option>& options = {});

}  // namespace scenario
