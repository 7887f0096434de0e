// `ranksan attach`.
#pragma once

#include "harness/cli/commands.hpp"

namespace ranksan::cli {

struct AttachRequest {
  int pid = 0;
  double seconds = 3;  ///< How long it watches for movement.
};

/// Returns the exit status.
int attach(const Arguments& arguments, const AttachRequest& request);

}  // namespace ranksan::cli
