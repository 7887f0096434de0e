// The shell that every HTML report shares: one file, with its style, script and data inside.
#pragma once

#include <string>
#include <string_view>

namespace ranksan::reports {

struct Page {
  std::string_view view;  ///< The function in the script's `views` that draws the page.
  std::string title;
  std::string data;  ///< JSON, which the view is called with.
  std::string text;  ///< Shown where scripts may not run, as under Jenkins' default policy.
};

std::string render(const Page& page);

// Made from the files in assets/ by embed.cmake.
extern const std::string_view kPageMarkup;
extern const std::string_view kPageStyle;
extern const std::string_view kPageScript;

}  // namespace ranksan::reports
