// Turns facts into bytes and back.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "harness/trace/facts.hpp"

namespace ranksan::trace {

std::vector<std::uint8_t> encode(const Fact& fact);
/// Empty for a type that a later release added. Throws on damaged bytes.
std::optional<Fact> decode(std::uint32_t type, std::span<const std::uint8_t> bytes);

}  // namespace ranksan::trace
