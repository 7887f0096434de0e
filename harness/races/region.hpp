// The bytes that one access touches.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace ranksan::races {

using Address = std::int64_t;

class Region {
 public:
  struct Dimension {
    std::int64_t count = 0;
    std::int64_t stride = 0;  ///< In bytes.
    bool operator==(const Dimension&) const = default;
  };

  Region(Address begin, std::int64_t bytes) : begin_(begin), end_(begin + bytes), run_(bytes) {}
  /// A strided view that is not empty. Sizes and strides are in elements, and no stride is negative.
  Region(Address begin, std::int64_t element_bytes, std::span<const std::int64_t> sizes,
         std::span<const std::int64_t> strides);

  /// For an access that data steers, as an index does: it touches some of these bytes, and nobody knows which.
  Region somewhere() const;

  Address begin() const { return begin_; }
  Address end() const { return end_; }
  /// Whether they are sure to have a byte in common.
  bool meets(const Region& other) const;
  /// Whether it is sure to have all of the other's bytes. Of two strided views, only equal ones are seen to.
  bool covers(const Region& other) const;
  bool operator==(const Region& other) const { return steered_ == other.steered_ && has_layout_of(other); }

 private:
  bool has_layout_of(const Region& other) const;

  Address begin_;
  Address end_;
  std::int64_t run_;                                       ///< Bytes that follow each other without a gap.
  std::shared_ptr<const std::vector<Dimension>> repeats_;  ///< Of the run, smallest stride first. Null if it is dense.
  bool steered_ = false;
};

}  // namespace ranksan::races
