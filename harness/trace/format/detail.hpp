#pragma once

#include <memory>

#include "harness/trace/format/activity.hpp"
#include "harness/trace/format/declare.hpp"

namespace ranksan::trace {

/// A fact that only one check reads. Only the codec lists their types (details.hpp), so a new one recompiles little.
/// Copies share the fact.
class Detail {
 public:
  template <typename Type>
    requires requires { Type::kAllowance; }
  explicit Detail(Type value) : type_(Type::kType), allowance_(Type::kAllowance) {
    auto shared = std::make_shared<Type>(std::move(value));
    if constexpr (requires { shared->time; }) time_ = &shared->time;
    value_ = std::move(shared);
  }

  /// Null if it is of another type.
  template <typename Type>
  const Type* as() const {
    return type_ == Type::kType ? static_cast<const Type*>(value_.get()) : nullptr;
  }
  std::uint32_t type() const { return type_; }
  Allowance allowance() const { return allowance_; }
  /// Its field `time`, or null if it has none.
  Nanos* time_field() const { return time_; }

 private:
  std::uint32_t type_;
  Allowance allowance_;
  Nanos* time_ = nullptr;
  std::shared_ptr<void> value_;
};

}  // namespace ranksan::trace
