#pragma once

#include <ATen/core/Tensor.h>

#include <ranges>
#include <tuple>
#include <type_traits>

namespace ranksan::detail {

/// Calls `visit` on each defined tensor in a value: a tensor, an optional, a tuple, a container, a struct
/// whose tensors() returns a std::tie of its members, or any nesting of these. Other values hold none.
template <class Value, class Visit>
void for_each_tensor(Value& value, const Visit& visit) {
  using Plain = std::remove_cv_t<Value>;
  if constexpr (std::is_same_v<Plain, at::Tensor>) {
    if (value.defined()) visit(value);
  } else if constexpr (requires { value.tensors(); }) {
    auto&& members = value.tensors();
    for_each_tensor(members, visit);
  } else if constexpr (requires { value.has_value() ? void(*value) : void(); }) {
    if (value.has_value()) for_each_tensor(*value, visit);
  } else if constexpr (requires { std::tuple_size<Plain>::value; }) {
    std::apply([&](auto&... members) { (for_each_tensor(members, visit), ...); }, value);
  } else if constexpr (std::ranges::forward_range<Value>) {
    // A range of itself, such as a path, would recurse without end.
    if constexpr (!std::is_same_v<std::ranges::range_value_t<Value>, Plain>) {
      for (auto&& element : value) for_each_tensor(element, visit);
    }
  }
}

}  // namespace ranksan::detail
