#include "harness/races/region.hpp"

#include <algorithm>
#include <numeric>

namespace ranksan::races {
namespace {

using Dimension = Region::Dimension;

/// Whether some sum of index times stride lies from `low` to `high`. The largest stride comes last.
bool has_sum_within(std::span<const Dimension> terms, std::int64_t low, std::int64_t high) {
  if (high < 0) return false;
  if (low <= 0) return true;
  if (terms.empty()) return false;
  const auto [count, stride] = terms.back();
  const auto others = terms.first(terms.size() - 1);
  std::int64_t reach = 0, divisor = stride;
  for (const Dimension& other : others) {
    reach += (other.count - 1) * other.stride;
    divisor = std::gcd(divisor, other.stride);
  }
  if (high / divisor * divisor < low) return false;
  const std::int64_t last = std::min(count - 1, high / stride);
  for (std::int64_t index = (std::max<std::int64_t>(low - reach, 0) + stride - 1) / stride; index <= last; ++index) {
    if (has_sum_within(others, low - index * stride, high - index * stride)) return true;
  }
  return false;
}

}  // namespace

Region::Region(Address begin, std::int64_t element_bytes, std::span<const std::int64_t> sizes,
               std::span<const std::int64_t> strides)
    : Region(begin, element_bytes) {
  std::vector<Dimension> dimensions;
  dimensions.reserve(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] > 1 && strides[i] > 0) dimensions.push_back({sizes[i], strides[i] * element_bytes});
  }
  std::ranges::sort(dimensions, {}, &Dimension::stride);
  std::vector<Dimension> repeats;
  for (const auto [count, stride] : dimensions) {
    end_ += (count - 1) * stride;
    if (repeats.empty() && stride <= run_) {
      run_ += (count - 1) * stride;
    } else if (!repeats.empty() && stride == repeats.back().count * repeats.back().stride) {
      repeats.back().count *= count;
    } else {
      repeats.push_back({count, stride});
    }
  }
  if (!repeats.empty()) repeats_ = std::make_shared<const std::vector<Dimension>>(std::move(repeats));
}

Region Region::somewhere() const {
  Region region = *this;
  region.steered_ = true;
  return region;
}

bool Region::meets(const Region& other) const {
  if (end_ <= other.begin_ || other.end_ <= begin_) return false;
  if (steered_) return other.covers(*this);
  if (other.steered_) return covers(other);
  // With the other's indices counted from its last run, both add to one sum. Equal strides then make one term, so the
  // columns of a matrix are told apart in a step, however many rows it has.
  std::vector<Dimension> terms;
  for (const auto* repeats : {repeats_.get(), other.repeats_.get()}) {
    for (const Dimension& dimension : repeats != nullptr ? std::span(*repeats) : std::span<const Dimension>()) {
      const auto place = std::ranges::lower_bound(terms, dimension.stride, {}, &Dimension::stride);
      if (place != terms.end() && place->stride == dimension.stride) {
        place->count += dimension.count - 1;
      } else {
        terms.insert(place, dimension);
      }
    }
  }
  const std::int64_t last_run = other.end_ - other.run_ - begin_;
  return has_sum_within(terms, last_run - run_ + 1, last_run + other.run_ - 1);
}

bool Region::covers(const Region& other) const {
  return !steered_ && (repeats_ ? has_layout_of(other) : begin_ <= other.begin_ && other.end_ <= end_);
}

bool Region::has_layout_of(const Region& other) const {
  return begin_ == other.begin_ && end_ == other.end_ && run_ == other.run_ &&
         (repeats_ && other.repeats_ ? *repeats_ == *other.repeats_ : repeats_ == other.repeats_);
}

}  // namespace ranksan::races
