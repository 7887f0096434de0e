#pragma once

#include <string>
#include <vector>

namespace ranksan::trace {

/// A command, less the values that it gives to environment variables outside a short allow-list.
std::vector<std::string> without_secrets(std::vector<std::string> words);

}  // namespace ranksan::trace
