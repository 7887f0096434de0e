#pragma once

#include <algorithm>
#include <vector>

namespace ranksan::model {

/// The lower one of an even number. Zero of none.
template <typename Number>
Number median(std::vector<Number> values) {
  if (values.empty()) return {};
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace ranksan::model
