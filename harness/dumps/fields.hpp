// Typed access to a document's values. What does not have the type that PyTorch gives it is a BadDump.
#pragma once

#include <array>
#include <span>
#include <string>

#include "harness/dumps/document.hpp"
#include "harness/dumps/limits.hpp"

namespace ranksan::dumps {

/// A value, and the key under which an error names it.
class Field {
 public:
  Field(const Document& document, const Value& value, const char* key)
      : document_(&document), value_(&value), key_(key) {}

  const Value& value() const { return *value_; }
  bool absent() const { return value_->type == Value::Type::kNone; }
  /// One of its items.
  Field item(const Value& value) const { return {*document_, value, key_}; }

  /// The bound leaves room to add two.
  std::int64_t count() const {
    if (value_->type != Value::Type::kInteger || value_->integer < 0 || value_->integer >> 62 != 0) fail("a count");
    return value_->integer;
  }
  std::int64_t count_or_zero() const { return absent() ? 0 : count(); }

  std::string_view text(std::size_t longest = kLongestName) const {
    if (value_->type != Value::Type::kText) fail("text");
    if (value_->size > longest) fail("within the limit of " + std::to_string(longest) + " bytes");
    return value_->text();
  }

  /// Empty if it is absent.
  std::span<const Value> list() const { return items(Value::Type::kList, "a list"); }
  /// Keys and values alternate. Empty if it is absent.
  std::span<const Value> dict() const { return items(Value::Type::kDict, "a dict"); }

  Field operator[](const char* key) const {
    const auto pairs = dict();
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      if (pairs[i].type == Value::Type::kText && pairs[i].text() == key) return {*document_, pairs[i + 1], key};
    }
    return {*document_, kAbsent, key};
  }

  [[noreturn]] void fail(const std::string& expected) const {
    throw BadDump(std::string("its \"") + key_ + (absent() ? "\" is missing" : "\" is not " + expected));
  }

  static constexpr Value kAbsent{};

 private:
  std::span<const Value> items(Value::Type type, const char* expected) const {
    if (value_->type == type) return document_->items(*value_);
    if (!absent()) fail(expected);
    return {};
  }

  const Document* document_;
  const Value* value_;
  const char* key_;
};

/// Picks the wanted keys out of one dict after another, in a single pass over each.
template <std::size_t Count>
class Picker {
 public:
  Picker(const Document& document, const std::array<std::string_view, Count>& keys)
      : document_(document), keys_(keys) {}

  void pick(const Field& dict) {
    values_.fill(&Field::kAbsent);
    const auto pairs = dict.dict();
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      const std::string_view key = dict.item(pairs[i]).text();
      // A pickle stores each key once, and its dicts list them in one order.
      Seen& seen = seen_[i / 2 % seen_.size()];
      if (seen.key.data() != key.data()) seen = {key, index_of(key)};
      values_[seen.index] = &pairs[i + 1];
    }
  }

  Field operator[](std::size_t index) const { return {document_, *values_[index], keys_[index].data()}; }

 private:
  struct Seen {
    std::string_view key;
    std::size_t index = Count;
  };

  std::size_t index_of(std::string_view key) const {
    std::size_t index = 0;
    while (index < Count && keys_[index] != key) ++index;
    return index;
  }

  const Document& document_;
  const std::array<std::string_view, Count>& keys_;
  std::array<const Value*, Count + 1> values_{};  ///< The last takes what is not wanted.
  std::array<Seen, 32> seen_{};
};

}  // namespace ranksan::dumps
