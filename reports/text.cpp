#include "reports/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8cpp/utf8.h>

#include <iterator>
#include <pugixml.hpp>
#include <sstream>

namespace ranksan::reports {
namespace {

bool is_control(char32_t point) { return point < 0x20 || (point >= 0x7f && point < 0xa0); }

// Line separators, marks that reorder the text around them, and the two code points that XML forbids.
bool is_disruptive(char32_t point) {
  return (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069) || point == 0xfffe ||
         point == 0xffff;
}

}  // namespace

std::string printable(std::string_view text) {
  const std::string valid = utf8::replace_invalid(std::string(text));
  std::string result;
  for (auto next = valid.begin(); next != valid.end();) {
    const std::uint32_t point = utf8::next(next, valid.end());
    // GitHub's runner takes "##[" for a command wherever it stands in a line.
    const bool opens_command = point == '[' && result.ends_with("##");
    if (point == '\n') {
      result += "\\n";
    } else if (point == '\t') {
      result += "    ";
    } else if (is_control(point) || opens_command) {
      result += fmt::format("\\x{:02x}", point);
    } else if (is_disruptive(point)) {
      result += fmt::format("\\u{:04x}", point);
    } else {
      utf8::append(point, std::back_inserter(result));
    }
  }
  return result;
}

std::vector<std::string> printable_lines(std::string_view text) {
  std::vector<std::string> lines;
  do {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.push_back(printable(line));
  } while (!text.empty());
  return lines;
}

std::size_t width(std::string_view text) { return utf8::distance(text.begin(), text.end()); }

std::string clip(std::string_view text, std::size_t most) {
  constexpr std::string_view kEllipsis = "...";
  if (width(text) <= most) return std::string(text);
  if (most < kEllipsis.size()) return "";
  auto end = text.begin();
  utf8::advance(end, most - kEllipsis.size(), text.end());
  return std::string(text.begin(), end).append(kEllipsis);
}

std::string escape_html(std::string_view text) {
  pugi::xml_document document;
  document.append_child(pugi::node_pcdata).set_value(fmt::to_string(fmt::join(printable_lines(text), "\n")).c_str());
  std::ostringstream html;
  document.print(html, "", pugi::format_raw);
  return html.str();
}

}  // namespace ranksan::reports
