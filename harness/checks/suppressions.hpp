#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/finding.hpp"

namespace ranksan::checks {

/// Findings that the user knows of and accepts. Each line of the file is `KIND:PATTERN`.
class Suppressions {
 public:
  Suppressions() = default;
  /// Throws std::invalid_argument, with the file and the line.
  static Suppressions read(const std::filesystem::path& path);

  /// Whether a rule has the finding's kind, and a pattern that fits a file in the stack of one of its locations.
  bool cover(const Finding& finding) const;

 private:
  struct Rule {
    Kind kind;
    std::string pattern;
  };
  std::vector<Rule> rules_;
};

}  // namespace ranksan::checks
