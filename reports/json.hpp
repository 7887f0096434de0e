// Slow to compile: include it only where JSON is built.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace ranksan::reports {

using Json = nlohmann::ordered_json;

/// Of the files that people read too.
constexpr int kIndent = 2;

/// Bytes that are not UTF-8 become U+FFFD. The output is ASCII, so it is safe to print in a terminal too.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

template <typename Items, typename Convert>
Json array_of(const Items& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

}  // namespace ranksan::reports
