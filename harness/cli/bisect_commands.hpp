// `ranksan bisect` and `ranksan diff`. Each returns the exit status.
#pragma once

#include "harness/bisect/request.hpp"
#include "harness/cli/commands.hpp"

namespace ranksan::cli {

/// `arguments` has what a bisect shares with a run, and `request` the rest.
int search(const Arguments& arguments, bisect::Request request);
int diff(const Arguments& arguments, bool as_json);

}  // namespace ranksan::cli
