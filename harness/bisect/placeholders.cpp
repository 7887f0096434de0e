#include "harness/bisect/placeholders.hpp"

#include <fmt/format.h>

namespace ranksan::bisect {
namespace {

/// The value whose placeholder starts `text`, or the end.
Values::const_iterator placeholder_at(std::string_view text, const Values& values) {
  const std::size_t close = text.starts_with('{') ? text.find('}') : std::string_view::npos;
  return close == std::string_view::npos ? values.end() : values.find(std::string(text.substr(1, close - 1)));
}

/// What expands to the argument as one word, inside the given kind of quotes.
std::string reference(std::ptrdiff_t argument, char quote) {
  if (quote == '"') return fmt::format("${{{}}}", argument);
  if (quote == '\'') return fmt::format("'\"${{{}}}\"'", argument);
  return fmt::format("${{{0}:+\"${{{0}}}\"}}", argument);
}

}  // namespace

std::string fill(std::string_view text, const Values& values) {
  std::string filled;
  while (!text.empty()) {
    const auto value = placeholder_at(text, values);
    filled += value == values.end() ? text.substr(0, 1) : value->second;
    text.remove_prefix(value == values.end() ? 1 : value->first.size() + 2);
  }
  return filled;
}

std::vector<std::string> fill(const std::vector<std::string>& words, const Values& values) {
  std::vector<std::string> filled;
  for (const std::string& word : words) {
    filled.push_back(fill(word, values));
    if (filled.back().empty() && !word.empty()) filled.pop_back();
  }
  return filled;
}

std::vector<std::string> shell_command(std::string_view script, const Values& values) {
  std::string text;
  bool has_placeholder = false;
  for (char quote = 0; !script.empty();) {
    if (const auto value = placeholder_at(script, values); value != values.end()) {
      text += reference(1 + std::distance(values.begin(), value), quote);
      script.remove_prefix(value->first.size() + 2);
      has_placeholder = true;
      continue;
    }
    const char next = script.front();
    if ((next == '\'' || next == '"') && (quote == 0 || quote == next)) quote = quote == 0 ? next : '\0';
    // An escaped character, and the brace of a shell variable, are the shell's.
    const bool pair = quote != '\'' && (next == '\\' || script.starts_with("${"));
    const std::string_view copied = script.substr(0, pair ? 2 : 1);
    text += copied;
    script.remove_prefix(copied.size());
  }
  std::vector<std::string> command = {"sh", "-c", text};
  if (!has_placeholder) return command;
  command.emplace_back("sh");
  for (const auto& [name, value] : values) command.push_back(value);
  return command;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == separator) {
      parts.emplace_back();
    } else {
      if (text[i] == '\\' && i + 1 < text.size() && text[i + 1] == separator) ++i;
      parts.back() += text[i];
    }
  }
  return parts;
}

}  // namespace ranksan::bisect
