#include "harness/dumps/document.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "harness/dumps/limits.hpp"

namespace ranksan::dumps {
namespace {

// A long text costs its reader as much as several values.
constexpr std::uint32_t kBytesPerValue = 32;

}  // namespace

void refuse_count() { throw BadDump(fmt::format("it holds more than the limit of {} values", kMostValues)); }

void refuse_depth() { throw BadDump(fmt::format("it is nested deeper than the limit of {} levels", kDeepest)); }

void Document::reset(std::size_t bytes) {
  items_.clear();
  containers_.clear();
  texts_.clear();
  // Only the pages that are used cost memory.
  texts_.reserve(bytes);
  most_expanded_ = std::min(kMostExpandedValues, kMostExpansionPerByte * bytes);
}

void Document::append(Value container, std::span<const Value> values) {
  Container& parent = containers_[container.container];
  std::uint64_t expanded = parent.expanded + values.size();
  int depth = parent.depth;
  for (const Value& value : values) {
    expanded += value.size / kBytesPerValue;
    if (!value.is_container()) continue;
    Container& child = containers_[value.container];
    child.nested = true;
    expanded += child.expanded;
    depth = std::max(depth, child.depth + 1);
  }
  if (parent.nested && !values.empty()) {
    throw BadDump("a list or dict in it holds itself, or grows after it was stored in another");
  }
  check_depth(depth);
  parent.depth = static_cast<std::uint8_t>(depth);
  if (expanded > most_expanded_) {
    throw BadDump(fmt::format("its repeated references expand it past the limit of {} values for a file of its size",
                              most_expanded_));
  }
  parent.expanded = static_cast<std::uint32_t>(expanded);

  const std::size_t size = parent.size + values.size();
  if (parent.size == 0) {
    check_count(items_.size() + size);
    parent.begin = static_cast<std::uint32_t>(items_.size());
    parent.capacity = static_cast<std::uint32_t>(size);
    items_.insert(items_.end(), values.begin(), values.end());
  } else {
    if (size > parent.capacity) {
      const std::size_t begin = items_.size();
      check_count(begin + 2 * size);
      items_.resize(begin + 2 * size);
      std::copy_n(items_.data() + parent.begin, parent.size, items_.data() + begin);
      parent.begin = static_cast<std::uint32_t>(begin);
      parent.capacity = static_cast<std::uint32_t>(2 * size);
    }
    std::ranges::copy(values, items_.data() + parent.begin + parent.size);
  }
  parent.size = static_cast<std::uint32_t>(size);
}

Value Document::keep(std::string_view text) {
  const std::size_t begin = texts_.size();
  texts_.append(text);
  return Value::of(std::string_view(texts_).substr(begin));
}

}  // namespace ranksan::dumps
