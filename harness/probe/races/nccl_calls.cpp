// Taken at NCCL's interface and not at c10d's, since only there the stream and the buffers are known.
#include <dlfcn.h>
#include <nccl.h>

#include <utility>

#include "harness/probe/races/feed.hpp"
#include "harness/probe/races/hooks.hpp"
#include "harness/probe/runtime/patches.hpp"

namespace ranksan::probe::race {
namespace {

struct Call {
  ncclComm_t communicator;
  Stream stream;
  Label label;
  std::vector<Use> uses;
};

struct Group {
  int depth = 0;
  std::vector<Call> calls;
};
thread_local Group group;

// The probe does not link NCCL, which differs between builds of PyTorch.
template <typename Function>
Function* nccl(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}
#define RANKSAN_NCCL(name)                                      \
  [] {                                                          \
    static auto* const kFunction = nccl<decltype(name)>(#name); \
    return kFunction;                                           \
  }()

// NCCL runs a communicator's launches one after another, whatever their streams: as if each waited for an event that
// the one before had recorded. All streams of a group wait for each other before it, and for all of it afterwards.
Event last_launch(ncclComm_t communicator) { return reinterpret_cast<Event>(communicator); }

void launch(const std::vector<Call>& calls) {
  const auto join = [&](Detector& detector) {
    for (const Call& call : calls) {
      detector.order.wait(call.stream, last_launch(call.communicator));
      detector.order.record(last_launch(call.communicator), call.stream);
    }
    for (const Call& call : calls) detector.order.wait(call.stream, last_launch(call.communicator));
  };
  for (const Call& call : calls) {
    const Stamp stamp = with_detector([&](Detector& detector) {
      if (&call == &calls.front()) join(detector);
      return detector.order.issue(call.stream);
    });
    check(call.uses, call.label, stamp);
    with_detector([&](Detector& detector) {
      detector.order.wait(call.stream, last_launch(call.communicator));
      detector.order.record(last_launch(call.communicator), call.stream);
    });
  }
  with_detector(join);
}

std::int64_t size_of(ncclDataType_t type) {
  switch (type) {
    case ncclFloat16:
    case ncclBfloat16:
      return 2;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32:
      return 4;
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64:
      return 8;
    default:
      return 1;
  }
}

/// One call. It asks the communicator before that is made: a non-blocking one takes no question while it is busy.
class Buffers {
 public:
  Buffers(const char* name, std::size_t count, ncclDataType_t type, ncclComm_t communicator, cudaStream_t stream)
      : bytes_(static_cast<std::int64_t>(count) * size_of(type)) {
    while_checking([&] {
      if (per_process<Feed>().captures || communicator == nullptr) return;
      int device = 0;
      RANKSAN_NCCL(ncclCommCuDevice)(communicator, &device);
      RANKSAN_NCCL(ncclCommUserRank)(communicator, &rank);
      RANKSAN_NCCL(ncclCommCount)(communicator, &ranks);
      call_ = {communicator, stream_at(stream, device), {name, site_here(), true}};
    });
  }

  /// These are in parts of `count` elements.
  void read(const void* buffer, int parts = 1) { use(buffer, 0, parts, false); }
  void write(const void* buffer, int parts = 1, int first = 0) { use(buffer, first, parts, true); }
  bool is_own_part(const void* part, const void* whole) const {
    return address_of(part) == address_of(whole) + rank * bytes_;
  }

  ncclResult_t issued(ncclResult_t result) {
    if (!call_ || (result != ncclSuccess && result != ncclInProgress)) return result;
    while_checking([&] {
      group.calls.push_back(std::move(*call_));
      if (group.depth == 0) launch(std::exchange(group.calls, {}));
    });
    return result;
  }

  int rank = 0;
  int ranks = 0;

 private:
  void use(const void* buffer, int first, int parts, bool writes) {
    if (!call_ || parts * bytes_ == 0) return;
    while_checking([&] { call_->uses.push_back({{address_of(buffer) + first * bytes_, parts * bytes_}, writes}); });
  }

  std::int64_t bytes_;
  std::optional<Call> call_;
};

ncclResult_t all_reduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                        cudaStream_t stream) {
  Buffers buffers("all_reduce", count, type, comm, stream);
  buffers.write(to);
  if (from != to) buffers.read(from);
  return buffers.issued(RANKSAN_NCCL(ncclAllReduce)(from, to, count, type, op, comm, stream));
}

ncclResult_t reduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                    ncclComm_t comm, cudaStream_t stream) {
  Buffers buffers("reduce", count, type, comm, stream);
  if (buffers.rank == root) buffers.write(to);
  buffers.read(from);
  return buffers.issued(RANKSAN_NCCL(ncclReduce)(from, to, count, type, op, root, comm, stream));
}

ncclResult_t reduce_scatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                            ncclComm_t comm, cudaStream_t stream) {
  Buffers buffers("reduce_scatter", count, type, comm, stream);
  buffers.write(to);
  buffers.read(from, buffers.ranks);
  return buffers.issued(RANKSAN_NCCL(ncclReduceScatter)(from, to, count, type, op, comm, stream));
}

ncclResult_t broadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  Buffers buffers("broadcast", count, type, comm, stream);
  if (buffers.rank != root || from != to) buffers.write(to);
  if (buffers.rank == root) buffers.read(from);
  return buffers.issued(RANKSAN_NCCL(ncclBroadcast)(from, to, count, type, root, comm, stream));
}

// NCCL's own is this call too.
ncclResult_t broadcast_in_place(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                                cudaStream_t stream) {
  return broadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t all_gather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                        cudaStream_t stream) {
  Buffers buffers("all_gather", count, type, comm, stream);
  if (buffers.is_own_part(from, to)) {
    buffers.write(to, buffers.rank);
    buffers.write(to, buffers.ranks - buffers.rank - 1, buffers.rank + 1);
  } else {
    buffers.write(to, buffers.ranks);
  }
  buffers.read(from);
  return buffers.issued(RANKSAN_NCCL(ncclAllGather)(from, to, count, type, comm, stream));
}

ncclResult_t all_to_all(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                        cudaStream_t stream) {
  // Older headers lack it.
  static auto* const kHidden = nccl<decltype(all_to_all)>("ncclAlltoAll");
  Buffers buffers("all_to_all", count, type, comm, stream);
  buffers.write(to, buffers.ranks);
  buffers.read(from, buffers.ranks);
  return buffers.issued(kHidden(from, to, count, type, comm, stream));
}

ncclResult_t send(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  Buffers buffers("send", count, type, comm, stream);
  buffers.read(from);
  return buffers.issued(RANKSAN_NCCL(ncclSend)(from, count, type, peer, comm, stream));
}

ncclResult_t receive(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  Buffers buffers("recv", count, type, comm, stream);
  buffers.write(to);
  return buffers.issued(RANKSAN_NCCL(ncclRecv)(to, count, type, peer, comm, stream));
}

ncclResult_t begin_group() {
  ++group.depth;
  return RANKSAN_NCCL(ncclGroupStart)();
}

std::vector<Call> leave_group() {
  group.depth = std::max(group.depth - 1, 0);
  return group.depth == 0 ? std::exchange(group.calls, {}) : std::vector<Call>();
}

ncclResult_t end_group() {
  const ncclResult_t result = RANKSAN_NCCL(ncclGroupEnd)();
  const std::vector<Call> calls = leave_group();
  if (result == ncclSuccess || result == ncclInProgress) while_checking([&] { launch(calls); });
  return result;
}

ncclResult_t drop_group(ncclSimInfo_t* simulation) {
  leave_group();
  return RANKSAN_NCCL(ncclGroupSimulateEnd)(simulation);
}

// Nothing of the communicator's runs after these.
ncclResult_t ended(ncclComm_t comm, ncclResult_t result) {
  while_checking([&] {
    with_detector([&](Detector& detector) {
      detector.order.synchronize_event(last_launch(comm));
      detector.order.destroy(last_launch(comm));
    });
  });
  return result;
}
ncclResult_t destroy(ncclComm_t comm) { return ended(comm, RANKSAN_NCCL(ncclCommDestroy)(comm)); }
ncclResult_t abort(ncclComm_t comm) { return ended(comm, RANKSAN_NCCL(ncclCommAbort)(comm)); }

}  // namespace

void hook_nccl() {
  const auto replace = [](const char* name, auto* replacement) {
    if (nccl<void>(name) != nullptr) replace_import("/libtorch_cuda.so", name, reinterpret_cast<void*>(replacement));
  };
  replace("ncclGroupStart", begin_group);
  replace("ncclGroupEnd", end_group);
  replace("ncclGroupSimulateEnd", drop_group);
  replace("ncclAllReduce", all_reduce);
  replace("ncclReduce", reduce);
  replace("ncclReduceScatter", reduce_scatter);
  replace("ncclBroadcast", broadcast);
  replace("ncclBcast", broadcast_in_place);
  replace("ncclAllGather", all_gather);
  replace("ncclAlltoAll", all_to_all);
  replace("ncclSend", send);
  replace("ncclRecv", receive);
  replace("ncclCommDestroy", destroy);
  replace("ncclCommAbort", abort);
}

}  // namespace ranksan::probe::race
