// Reads the arguments of a c10d operator by their names in its schema, so that a new overload or
// a new trailing argument in another PyTorch release needs no change here.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <optional>

#include "harness/probe/c10d/groups.hpp"
#include "harness/trace/format/activity.hpp"

namespace c10d {
class ProcessGroup;
}

namespace ranksan::probe {

class Operator {
 public:
  using Arguments = c10::ArrayRef<c10::IValue>;

  /// Empty for an operator that is no collective.
  static std::optional<Operator> from(const c10::FunctionSchema& schema);

  std::size_t argument_count() const { return argument_count_; }
  c10d::ProcessGroup& process_group(Arguments arguments) const;
  /// Of the first tensor.
  std::optional<c10::Device> device(Arguments arguments) const;
  /// What a sum or an average is about to take from this rank. Of several tensors, the last. Otherwise undefined.
  at::Tensor summand(Arguments arguments, const trace::Signature& signature) const;
  /// The GPU that a barrier was told to use, or -1.
  int named_device(Arguments arguments) const;
  bool is_async(Arguments arguments) const;
  /// In milliseconds. Not above zero unless the call has one of its own.
  std::int64_t timeout(Arguments arguments) const;
  trace::Signature signature(Arguments arguments, const Group& group, int own_rank) const;

 private:
  trace::Op op_ = trace::Op::kBarrier;
  std::size_t argument_count_ = 0;
  std::size_t group_ = 0;  ///< The tensors come before it: the outputs, then the inputs.
  std::optional<int> reduction_, root_, tag_, async_, timeout_, device_ids_, output_splits_, input_splits_;
};

}  // namespace ranksan::probe
