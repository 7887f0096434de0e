// One NCCL call, as it waits in a stream.
#pragma once

#include <nccl.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace ranksan::vgpu {

enum class Kind {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kBroadcast,
  kAllGather,
  kAllToAll,
  kGather,
  kScatter,
  kSend,
  kRecv
};

// Stands for every reduction made by ncclRedOpCreatePreMulSum: the handles may differ between ranks.
inline constexpr ncclRedOp_t kPreMulSum = ncclNumOps;

// What all sides must agree on.
struct Signature {
  Kind kind;
  ncclDataType_t type;
  uint64_t count;
  ncclRedOp_t reduction = ncclSum;
  int root = 0;

  bool operator==(const Signature&) const = default;
};

// A pre-multiplied sum's factor: a value, or an address that is read when the collective runs.
struct Factor {
  ncclDataType_t type;
  alignas(8) std::array<std::byte, 8> value;
  const void* on_device;

  const void* address() const { return on_device ? on_device : value.data(); }
};

struct Operation {
  Signature signature;
  const std::byte* source;
  std::byte* target;
  int peer = 0;
  Factor factor{};

  bool is_transfer() const { return signature.kind == Kind::kSend || signature.kind == Kind::kRecv; }
};

}  // namespace ranksan::vgpu
