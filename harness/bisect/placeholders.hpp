// Puts a trial's values into commands. A value is only ever data: no shell parses it, and it is not searched for
// placeholders of its own.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ranksan::bisect {

/// By the name between the braces, which is empty for `{}`. Other braces are left as they are.
using Values = std::map<std::string, std::string>;

std::string fill(std::string_view text, const Values& values);
/// A word that its values leave empty is dropped, so a value can be a flag or its absence.
std::vector<std::string> fill(const std::vector<std::string>& words, const Values& values);
/// The command that runs a shell script, in which each placeholder has become one of the shell's arguments.
std::vector<std::string> shell_command(std::string_view script, const Values& values);

/// Splits at each separator that has no backslash before it.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace ranksan::bisect
