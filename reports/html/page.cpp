#include "reports/html/page.hpp"

#include <fmt/format.h>

#include "reports/text.hpp"

namespace ranksan::reports {
namespace {

/// Without a "<", no text can end the script element that holds the data. JSON has one only inside a string.
std::string without_tags(std::string_view json) {
  std::string safe;
  safe.reserve(json.size());
  for (const char character : json) {
    if (character == '<') {
      safe += "\\u003c";
    } else {
      safe += character;
    }
  }
  return safe;
}

}  // namespace

std::string render(const Page& page) {
  return fmt::format(fmt::runtime(kPageMarkup), fmt::arg("view", page.view), fmt::arg("version", RANKSAN_VERSION),
                     fmt::arg("title", escape_html(page.title)), fmt::arg("text", escape_html(page.text)),
                     fmt::arg("data", without_tags(page.data)), fmt::arg("style", kPageStyle),
                     fmt::arg("script", kPageScript));
}

}  // namespace ranksan::reports
