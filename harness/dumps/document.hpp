// The plain values of a pickle or of JSON, as one flat tree.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "harness/dumps/limits.hpp"

namespace ranksan::dumps {

struct Value {
  /// No field that is read holds a float, so those have no value here. A tuple is a list, and a boolean an integer.
  enum class Type : std::uint32_t { kNone, kFloat, kInteger, kText, kList, kDict };

  Type type = Type::kNone;
  std::uint32_t size = 0;  ///< Of a text.
  union {
    std::int64_t integer = 0;
    const char* characters;
    std::size_t container;
  };

  static Value of(std::int64_t number) { return {.type = Type::kInteger, .integer = number}; }
  static Value of(std::string_view text) {
    return {.type = Type::kText, .size = static_cast<std::uint32_t>(text.size()), .characters = text.data()};
  }
  bool is_container() const { return type >= Type::kList; }
  std::string_view text() const { return {characters, size}; }
};

[[noreturn]] void refuse_count();
[[noreturn]] void refuse_depth();
// Each throws BadDump past its limit.
inline void check_count(std::size_t values) {
  if (values > kMostValues) refuse_count();
}
inline void check_depth(std::size_t depth) {
  if (depth > kDeepest) refuse_depth();
}

/// Holds the limits on count, depth and expansion as it is built, so a reader may walk all of it.
/// One that is used for file after file keeps its memory.
class Document {
 public:
  /// Empties it, for a file of this size.
  void reset(std::size_t bytes);

  Value make(Value::Type type) {
    check_count(containers_.size() + 1);
    containers_.emplace_back();
    return {.type = type, .container = containers_.size() - 1};
  }
  /// A dict's keys and values alternate. Throws BadDump.
  void append(Value container, std::span<const Value> values);
  /// A copy that lives until the next reset. All of them together must not exceed the file's size.
  Value keep(std::string_view text);

  std::span<const Value> items(Value container) const {
    const Container& found = containers_[container.container];
    return {items_.data() + found.begin, found.size};
  }
  std::size_t containers() const { return containers_.size(); }

 private:
  struct Container {
    std::uint32_t begin = 0;
    std::uint32_t size = 0;
    std::uint32_t capacity = 0;
    std::uint32_t expanded = 1;  ///< Its values, counted as often as they are named.
    std::uint8_t depth = 1;
    bool nested = false;  ///< It may not grow any more, since its parents have counted it.
  };

  std::vector<Value> items_;
  std::vector<Container> containers_;
  std::string texts_;
  std::uint64_t most_expanded_ = 0;
};

// Each returns the root, whose texts may point into `bytes`, or throws BadDump.

/// Knows only the opcodes that make plain data, so nothing in the pickle runs.
Value parse_pickle(std::string_view bytes, Document& document);
Value parse_json(std::string_view bytes, Document& document);

}  // namespace ranksan::dumps
