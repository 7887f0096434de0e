// Text from the job may hold anything. These make it safe to show.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace ranksan::reports {

/// One line of valid UTF-8 that no terminal or CI runner acts on. Control characters are spelled out, as in "\x1b".
std::string printable(std::string_view text);
/// Each line of `text`, made printable. There is always at least one.
std::vector<std::string> printable_lines(std::string_view text);

/// These take valid UTF-8, and count code points.
std::size_t width(std::string_view text);
std::string clip(std::string_view text, std::size_t most);

/// The printable lines of `text`, as HTML text.
std::string escape_html(std::string_view text);

}  // namespace ranksan::reports
