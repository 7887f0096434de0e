#include "harness/probe/c10d/operators.hpp"

#include <c10/util/SmallVector.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "harness/trace/format/hash.hpp"

namespace ranksan::probe {
namespace {

using trace::Op;
using Tensors = c10::SmallVector<const at::Tensor*, 8>;
using Sizes = c10::SmallVector<std::int64_t, 8>;

std::optional<Op> op_named(std::string_view name) {
  // A longer name comes before one that it contains.
  static constexpr std::pair<std::string_view, Op> kOps[] = {{"allreduce", Op::kAllReduce},
                                                             {"reduce_scatter", Op::kReduceScatter},
                                                             {"allgather", Op::kAllGather},
                                                             {"alltoall", Op::kAllToAll},
                                                             {"broadcast", Op::kBroadcast},
                                                             {"barrier", Op::kBarrier},
                                                             {"reduce", Op::kReduce},
                                                             {"gather", Op::kGather},
                                                             {"scatter", Op::kScatter},
                                                             {"send", Op::kSend},
                                                             {"recv", Op::kRecv}};
  for (const auto& [part, op] : kOps) {
    if (name.find(part) != std::string_view::npos) return op;
  }
  return std::nullopt;
}

// IValue::toCustomClass looks the class up on every call. The schema has vouched for it already.
template <typename Class>
Class& custom_class(const c10::IValue& value) {
  return *static_cast<Class*>(value.toObjectRef().getSlot(0).toCapsule().get());
}

void collect(const c10::IValue& value, Tensors& tensors) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) tensors.push_back(&value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) collect(element, tensors);
  }
}

Tensors tensors_in(const c10::IValue& value) {
  Tensors tensors;
  collect(value, tensors);
  return tensors;
}

Sizes sizes_of(const Tensors& tensors) {
  Sizes sizes;
  for (const at::Tensor* tensor : tensors) sizes.push_back(tensor->numel());
  return sizes;
}

bool all_equal(const Sizes& sizes) { return std::ranges::adjacent_find(sizes, std::not_equal_to()) == sizes.end(); }

void set_size(trace::Signature& signature, const Tensors& tensors) {
  const Sizes sizes = sizes_of(tensors);
  for (const std::int64_t size : sizes) signature.elements += size;
  if (!all_equal(sizes)) signature.layout = trace::hash_bytes(sizes.data(), sizes.size_in_bytes());
  if (tensors.size() == 1 && tensors[0]->dim() <= std::ssize(signature.shape)) {
    signature.dimensions = static_cast<std::uint8_t>(tensors[0]->dim());
    std::ranges::copy(tensors[0]->sizes(), signature.shape.begin());
  }
}

// The elements that an all-to-all exchanges with each rank.
Sizes shares(const Tensors& tensors, const c10::IValue* splits, int ranks) {
  if (splits == nullptr || tensors.empty()) return sizes_of(tensors);
  const at::Tensor& whole = *tensors[0];
  if (splits->toListRef().empty()) return Sizes(ranks, whole.numel() / ranks);
  const std::int64_t row = whole.dim() > 0 && whole.size(0) > 0 ? whole.numel() / whole.size(0) : 0;
  Sizes sizes;
  for (const c10::IValue& rows : splits->toListRef()) sizes.push_back(rows.toInt() * row);
  return sizes;
}

std::uint64_t balance(const Sizes& sent, const Sizes& expected, int own_rank) {
  std::uint64_t sum = 0;
  for (std::size_t peer = 0; peer < sent.size(); ++peer) sum += trace::hash_of(own_rank, peer) * sent[peer];
  for (std::size_t peer = 0; peer < expected.size(); ++peer) sum -= trace::hash_of(peer, own_rank) * expected[peer];
  return sum;
}

}  // namespace

std::optional<Operator> Operator::from(const c10::FunctionSchema& schema) {
  const auto op = op_named(schema.name());
  const auto group = schema.argumentIndexWithName("process_group");
  if (!op || !group || *group == 0) return std::nullopt;
  Operator result;
  result.op_ = *op;
  result.argument_count_ = schema.arguments().size();
  result.group_ = *group;
  result.reduction_ = schema.argumentIndexWithName("reduce_op");
  result.root_ = schema.argumentIndexWithName(*op == Op::kSend ? "dst" : *op == Op::kRecv ? "src" : "root_rank");
  result.tag_ = schema.argumentIndexWithName("tag");
  result.async_ = schema.argumentIndexWithName("async_op");
  result.timeout_ = schema.argumentIndexWithName("timeout");
  result.device_ids_ = schema.argumentIndexWithName("device_ids");
  result.output_splits_ = schema.argumentIndexWithName("output_split_sizes");
  result.input_splits_ = schema.argumentIndexWithName("input_split_sizes");
  return result;
}

c10d::ProcessGroup& Operator::process_group(Arguments arguments) const {
  return custom_class<c10d::ProcessGroup>(arguments[group_]);
}

std::optional<c10::Device> Operator::device(Arguments arguments) const {
  for (std::size_t i = 0; i < group_; ++i) {
    if (const Tensors tensors = tensors_in(arguments[i]); !tensors.empty()) return tensors[0]->device();
  }
  return std::nullopt;
}

at::Tensor Operator::summand(Arguments arguments, const trace::Signature& signature) const {
  using Reduction = c10d::ReduceOp;
  const auto reduction = signature.reduction;
  if (reduction != Reduction::SUM && reduction != Reduction::AVG && reduction != Reduction::PREMUL_SUM) return {};
  const Tensors inputs = tensors_in(arguments[group_ - 1]);
  return inputs.empty() ? at::Tensor() : *inputs.back();
}

int Operator::named_device(Arguments arguments) const {
  if (!device_ids_ || arguments[*device_ids_].toListRef().empty()) return -1;
  return static_cast<int>(arguments[*device_ids_].toListRef()[0].toInt());
}

bool Operator::is_async(Arguments arguments) const {
  return async_ ? arguments[*async_].toBool() : op_ != Op::kBarrier;
}

std::int64_t Operator::timeout(Arguments arguments) const { return timeout_ ? arguments[*timeout_].toInt() : 0; }

trace::Signature Operator::signature(Arguments arguments, const Group& group, int own_rank) const {
  trace::Signature signature{.op = op_};
  if (op_ == Op::kBarrier) return signature;
  if (reduction_) signature.reduction = custom_class<c10d::ReduceOp>(arguments[*reduction_]).op_;
  if (root_) signature.root = group.job_rank(arguments[*root_].toInt());
  if (tag_) signature.tag = static_cast<std::int32_t>(arguments[*tag_].toInt());

  // `own` is one rank's share, and `all` has every rank's where the call lists them.
  const bool gathers = op_ == Op::kAllGather || op_ == Op::kGather;
  const Tensors own = tensors_in(arguments[gathers ? group_ - 1 : 0]);
  const Tensors all = group_ > 1 ? tensors_in(arguments[gathers ? 0 : 1]) : Tensors();
  if (!own.empty()) signature.dtype = static_cast<std::uint8_t>(own[0]->scalar_type());

  if (op_ == Op::kAllToAll) {
    const int ranks = group.description().size;
    signature.balance = balance(shares(all, input_splits_ ? &arguments[*input_splits_] : nullptr, ranks),
                                shares(own, output_splits_ ? &arguments[*output_splits_] : nullptr, ranks), own_rank);
  } else {
    // NCCL lets shares differ, if every rank lists the same sizes.
    const bool ragged = (op_ == Op::kAllGather || op_ == Op::kReduceScatter) && !all_equal(sizes_of(all));
    set_size(signature, ragged ? all : own);
  }
  return signature;
}

}  // namespace ranksan::probe
