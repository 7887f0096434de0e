#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include <vector>

namespace ranksan::detail {

using MarkerInputs = std::vector<c10::IValue>;

/// A profiler scope. Tools rely on the names and inputs that docs/core.md lists.
class Marker {
 public:
  /// `make_inputs` runs only if someone listens.
  template <class MakeInputs>
  Marker(const char* name, const MakeInputs& make_inputs) {
    if (!record_.isActive()) return;
    inputs_ = make_inputs();
    record_.before(name, c10::ArrayRef<const c10::IValue>(inputs_.data(), inputs_.size()));
  }

  Marker(const char* name, int64_t id) : Marker(name, [id] { return MarkerInputs{id}; }) {}
  explicit Marker(const char* name) : Marker(name, [] { return MarkerInputs{}; }) {}

 private:
  MarkerInputs inputs_;  // Outlives record_, which only borrows them.
  at::RecordFunction record_{at::RecordScope::USER_SCOPE};
};

}  // namespace ranksan::detail
