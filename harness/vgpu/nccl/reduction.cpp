#include "reduction.hpp"

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Float8_e4m3fn.h>
#include <torch/headeronly/util/Float8_e5m2.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <type_traits>

#include "error.hpp"

namespace ranksan::vgpu {
namespace {

template <class Visitor>
auto visit_type(ncclDataType_t type, Visitor&& visit) {
  switch (type) {
    case ncclInt8:
      return visit(int8_t{});
    case ncclUint8:
      return visit(uint8_t{});
    case ncclInt32:
      return visit(int32_t{});
    case ncclUint32:
      return visit(uint32_t{});
    case ncclInt64:
      return visit(int64_t{});
    case ncclUint64:
      return visit(uint64_t{});
    case ncclFloat16:
      return visit(c10::Half{});
    case ncclFloat32:
      return visit(float{});
    case ncclFloat64:
      return visit(double{});
    case ncclBfloat16:
      return visit(c10::BFloat16{});
    case ncclFloat8e4m3:
      return visit(c10::Float8_e4m3fn{});
    case ncclFloat8e5m2:
      return visit(c10::Float8_e5m2{});
    default:
      fail_argument("invalid type " + std::to_string(type));
  }
}

template <class T>
using Accumulator = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

// Integers wrap around, as on a GPU; signed overflow would be undefined here.
template <class T>
auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(value);
  } else {
    return value;
  }
}

template <class T, class Combine>
void fold(T* target, std::span<const std::byte* const> sources, size_t count, size_t divisor, Combine combine) {
  using Wide = Accumulator<T>;
  constexpr size_t kBlock = 1024;
  Wide totals[kBlock];
  for (size_t start = 0; start < count; start += kBlock) {
    const size_t length = std::min(kBlock, count - start);
    std::copy_n(reinterpret_cast<const T*>(sources.front()) + start, length, totals);
    for (const std::byte* source : sources.subspan(1)) {
      const T* values = reinterpret_cast<const T*>(source) + start;
      for (size_t i = 0; i < length; ++i) totals[i] = combine(totals[i], static_cast<Wide>(values[i]));
    }
    if (divisor > 1) {
      for (size_t i = 0; i < length; ++i) totals[i] /= static_cast<Wide>(divisor);
    }
    std::copy_n(totals, length, target + start);
  }
}

}  // namespace

size_t element_size(ncclDataType_t type) {
  return visit_type(type, [](auto element) { return sizeof element; });
}

void multiply(std::byte* values, size_t count, const Factor& factor) {
  visit_type(factor.type, [&]<class T>(T) {
    const auto by = wrapping<Accumulator<T>>(*static_cast<const T*>(factor.address()));
    for (T& value : std::span(reinterpret_cast<T*>(values), count)) value = wrapping<Accumulator<T>>(value) * by;
  });
}

void reduce(std::byte* target, std::span<const std::byte* const> sources, size_t count, ncclDataType_t type,
            ncclRedOp_t reduction) {
  visit_type(type, [&]<class T>(T) {
    const auto fold_with = [&](auto combine) {
      fold(reinterpret_cast<T*>(target), sources, count, reduction == ncclAvg ? sources.size() : 1, combine);
    };
    // `a != a` skips a NaN, as CUDA's fmaxf and fminf do.
    switch (reduction) {
      case ncclProd:
        return fold_with([](auto a, auto b) { return wrapping(a) * wrapping(b); });
      case ncclMax:
        return fold_with([](auto a, auto b) { return a < b || a != a ? b : a; });
      case ncclMin:
        return fold_with([](auto a, auto b) { return b < a || a != a ? b : a; });
      default:
        return fold_with([](auto a, auto b) { return wrapping(a) + wrapping(b); });
    }
  });
}

}  // namespace ranksan::vgpu
