// Turns facts into bytes and back.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "harness/trace/format/facts.hpp"
#include "harness/trace/format/numerics.hpp"

namespace ranksan::trace {

/// The number that it is stored under.
std::uint32_t type_of(const Fact& fact);
Allowance allowance_of(const Fact& fact);
std::vector<std::uint8_t> encode(const Fact& fact);

/// Equal lists in the facts that it decodes share their items.
class Decoder {
 public:
  /// Empty for a type that a later release added, or that was retired. Throws on damaged bytes.
  std::optional<Fact> decode(std::uint32_t type, std::span<const std::uint8_t> bytes);
  std::optional<numerics::Record> decode_numerics(std::uint32_t type, std::span<const std::uint8_t> bytes);

 private:
  class Fields;
  /// By a hash of their bytes.
  template <typename Item>
  using Lists = std::unordered_map<std::uint64_t, SharedList<Item>>;

  std::tuple<Lists<int>, Lists<std::string>, Lists<std::uint64_t>> lists_;
};

}  // namespace ranksan::trace
