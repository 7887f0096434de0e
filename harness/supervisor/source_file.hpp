#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "harness/trace/facts.hpp"

namespace ranksan::supervisor {

/// The lines of a Python or C++ file. Line numbers count from 1.
class SourceFile {
 public:
  /// Has no lines if the file cannot be read, or is larger than 4 MiB.
  static SourceFile read(const std::filesystem::path& path);
  explicit SourceFile(std::string_view text);

  /// The loops and branches around a line, innermost first, as its indentation shows them. That
  /// needs no grammar, and so serves both languages in every version.
  std::vector<trace::Block> blocks_around(int line) const;
  /// Sets the frame's excerpt.
  void quote(trace::Frame& frame) const;

 private:
  std::string_view code(int line) const;
  std::size_t indentation(int line) const;
  int opening_if(int line) const;

  std::vector<std::string> lines_;
};

}  // namespace ranksan::supervisor
