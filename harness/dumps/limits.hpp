// What a dump may hold. docs/unwatched.md states these.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace ranksan::dumps {

constexpr std::uint64_t kLargestFile = 256 << 20;
constexpr std::uint64_t kMostValues = 1 << 24;
constexpr int kDeepest = 32;
/// A pickle can name one list many times over, so that a few bytes stand for billions of values.
constexpr std::uint64_t kMostExpansionPerByte = 64, kMostExpandedValues = 1 << 28;
constexpr std::size_t kLongestName = 4096;
constexpr std::size_t kMostGroups = 4096;
constexpr int kMostRanks = 1 << 17;

/// Says what is wrong with a dump. Whoever knows the file's name adds it.
struct BadDump : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace ranksan::dumps
