#pragma once

#include <string>
#include <string_view>

namespace ranksan::reports {

/// Empty if the variable is not set.
std::string environment(const char* name);

/// Returns false, with errno set, if some of `bytes` could not be written.
bool write_all(int descriptor, std::string_view bytes);

}  // namespace ranksan::reports
