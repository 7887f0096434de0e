#include "harness/supervisor/source_file.hpp"

#include <algorithm>

#include "harness/supervisor/processes.hpp"

namespace ranksan::supervisor {
namespace {

constexpr std::uintmax_t kLargestFile = 4 << 20;
constexpr std::size_t kLongestLine = 400;
constexpr int kContextLines = 3;

std::string_view first_word(std::string_view code) {
  return code.substr(0, code.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"));
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

}  // namespace

SourceFile SourceFile::read(const std::filesystem::path& path) {
  std::error_code error;
  const bool readable = std::filesystem::file_size(path, error) <= kLargestFile && !error;
  return SourceFile(readable ? read_file(path) : "");
}

SourceFile::SourceFile(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines_.emplace_back(text.substr(0, std::min(end, kLongestLine)));
    text.remove_prefix(end);
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  }
}

std::size_t SourceFile::indentation(int line) const { return lines_[line - 1].find_first_not_of(" \t"); }

// Empty for a line that opens no statement: a blank, a comment, or the end of a long header.
std::string_view SourceFile::code(int line) const {
  std::string_view text = lines_[line - 1];
  text.remove_prefix(std::min(text.find_first_not_of(" \t}"), text.size()));
  const bool opens_nothing = text.empty() || std::string_view("#/*)]{\"'").find(text.front()) != std::string_view::npos;
  return opens_nothing ? std::string_view() : text;
}

// An `else` depends on the condition of its `if`.
int SourceFile::opening_if(int line) const {
  for (int above = line - 1; above >= 1; --above) {
    if (code(above).empty() || indentation(above) > indentation(line)) continue;
    if (!is_one_of(first_word(code(above)), {"elif", "else"})) return above;
  }
  return line;
}

std::vector<trace::Block> SourceFile::blocks_around(int line) const {
  std::vector<trace::Block> blocks;
  if (line < 1 || line > std::ssize(lines_)) return blocks;
  std::size_t depth = std::string::npos;
  for (int current = line; current >= 1 && depth > 0; --current) {
    const std::string_view text = code(current);
    if (current != line && (text.empty() || indentation(current) >= depth)) continue;
    depth = indentation(current);
    const std::string_view word = first_word(text.starts_with("async ") ? text.substr(6) : text);
    if (is_one_of(word, {"def", "class"})) break;
    const bool loop = is_one_of(word, {"for", "while", "do"}), alternative = is_one_of(word, {"elif", "else"});
    // A call in a condition runs whichever way it goes. One after it on the same line does not.
    const bool in_condition = current == line && (text.ends_with(':') || text.ends_with('{'));
    if (loop || ((alternative || word == "if") && !in_condition)) {
      blocks.push_back(
          {current, loop, (alternative ? std::string(code(opening_if(current))) + " " : "") + std::string(text)});
    }
  }
  return blocks;
}

void SourceFile::quote(trace::Frame& frame) const {
  if (frame.line < 1 || frame.line > std::ssize(lines_)) return;
  frame.excerpt_line = std::max(1, frame.line - kContextLines);
  const auto end = std::min<std::ptrdiff_t>(frame.line + kContextLines, std::ssize(lines_));
  frame.excerpt.assign(lines_.begin() + frame.excerpt_line - 1, lines_.begin() + end);
}

}  // namespace ranksan::supervisor
