// NCCL's collectives, sends and receives: each checks its arguments and joins a stream.
#include <cstring>

#include "error.hpp"
#include "group.hpp"
#include "reduction.hpp"

namespace ranksan::vgpu {
namespace {

void check_rank(const char* role, int rank, const Communicator& communicator) {
  if (rank >= 0 && rank < communicator.size()) return;
  fail_argument(std::string("invalid ") + role + " " + std::to_string(rank) + " (" + role + " should be in the 0.." +
                std::to_string(communicator.size() - 1) + " range)");
}

void check_buffers(const Operation& operation, bool is_root) {
  const Kind kind = operation.signature.kind;
  const bool from_root = kind == Kind::kBroadcast || kind == Kind::kScatter;
  const bool to_root = kind == Kind::kReduce || kind == Kind::kGather;
  const bool reads = from_root ? is_root : kind != Kind::kRecv;
  const bool writes = to_root ? is_root : kind != Kind::kSend && !(kind == Kind::kBroadcast && is_root);
  if (reads && operation.source == nullptr) fail_argument("sendbuff argument is NULL");
  if (writes && operation.target == nullptr) fail_argument("recvbuff argument is NULL");
}

ncclResult_t issue(Signature signature, const void* source, void* target, ncclComm_t comm, cudaStream_t stream,
                   int peer = 0) {
  return grouped_call([&] {
    auto communicator = Communicator::find(comm);
    communicator->require_connected();
    check_rank("root", signature.root, *communicator);
    check_rank("peer", peer, *communicator);
    element_size(signature.type);

    Operation operation{signature, static_cast<const std::byte*>(source), static_cast<std::byte*>(target), peer};
    if (signature.reduction >= kPreMulSum) {
      operation.factor = communicator->factor(signature.reduction);
      operation.signature.reduction = kPreMulSum;
      if (operation.factor.type != signature.type) {
        fail_argument(
            "Data type supplied to user-created ncclRedOp_t does not match type given to reduction operation");
      }
    }
    if (signature.count == 0) return ncclSuccess;
    check_buffers(operation, communicator->rank() == signature.root);
    return submit(std::move(communicator), stream, operation);
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::kAllReduce, type, count, reduction}, source, target, comm, stream);
}

ncclResult_t ncclReduce(const void* source, void* target, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::kReduce, type, count, reduction, root}, source, target, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* source, void* target, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::kReduceScatter, type, count, reduction}, source, target, comm, stream);
}

ncclResult_t ncclBroadcast(const void* source, void* target, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::kBroadcast, type, count, ncclSum, root}, source, target, comm, stream);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* source, void* target, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return issue({Kind::kAllGather, type, count}, source, target, comm, stream);
}

ncclResult_t ncclAlltoAll(const void* source, void* target, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream) {
  return issue({Kind::kAllToAll, type, count}, source, target, comm, stream);
}

ncclResult_t ncclGather(const void* source, void* target, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        cudaStream_t stream) {
  return issue({Kind::kGather, type, count, ncclSum, root}, source, target, comm, stream);
}

ncclResult_t ncclScatter(const void* source, void* target, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         cudaStream_t stream) {
  return issue({Kind::kScatter, type, count, ncclSum, root}, source, target, comm, stream);
}

ncclResult_t ncclSend(const void* source, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return issue({Kind::kSend, type, count}, source, nullptr, comm, stream, peer);
}

ncclResult_t ncclRecv(void* target, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::kRecv, type, count}, nullptr, target, comm, stream, peer);
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* reduction, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return nccl_call([&] {
    if (reduction == nullptr || scalar == nullptr) fail_argument("op or scalar argument is NULL");
    const size_t size = element_size(type);
    Factor factor{type, {}, residence == ncclScalarDevice ? scalar : nullptr};
    if (residence == ncclScalarHostImmediate) std::memcpy(factor.value.data(), scalar, size);
    *reduction = Communicator::find(comm)->add_factor(factor);
    return ncclSuccess;
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t reduction, ncclComm_t comm) {
  return nccl_call([&] {
    Communicator::find(comm)->remove_factor(reduction);
    return ncclSuccess;
  });
}

}  // extern "C"
}  // namespace ranksan::vgpu
