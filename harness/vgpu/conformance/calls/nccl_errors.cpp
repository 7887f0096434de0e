// What NCCL answers to a wrong call.
#include "observe.hpp"

namespace ranksan::conformance {
namespace {

void expect(const std::string& subject, ncclResult_t observed, ncclResult_t expected = ncclInvalidArgument) {
  defined(subject, observed, expected, source::kNccl);
}

ncclUniqueId new_id() {
  ncclUniqueId id;
  must(ncclGetUniqueId(&id));
  return id;
}

const Program kWithoutCommunicator("nccl/no-communicator", 0, [] {
  int number = 0;
  const auto on_nothing = [&] { return ncclAllReduce(&number, &number, 1, ncclInt, ncclSum, nullptr, nullptr); };
  expect("ncclGetVersion(NULL)", ncclGetVersion(nullptr));
  expect("ncclGetUniqueId(NULL)", ncclGetUniqueId(nullptr));
  expect("ncclCommCount(NULL)", ncclCommCount(nullptr, &number));
  expect("ncclCommFinalize(NULL)", ncclCommFinalize(nullptr), ncclSuccess);
  expect("ncclCommDestroy(NULL)", ncclCommDestroy(nullptr), ncclSuccess);
  expect("ncclCommAbort(NULL)", ncclCommAbort(nullptr), ncclSuccess);
  expect("destroying a built-in reduction", ncclRedOpDestroy(ncclSum, nullptr));
  expect("a collective", on_nothing());
  expect("ncclGroupEnd outside a group", ncclGroupEnd(), ncclInvalidUsage);
  defined("its message", ncclGetLastError(nullptr), "ncclGroupEnd: not in a group call.", source::kNccl);

  must(ncclGroupStart());
  must(ncclGroupStart());
  expect("a collective in a group", on_nothing());
  expect("the end of that inner group", ncclGroupEnd(), ncclSuccess);
  expect("the end of the outer group", ncclGroupEnd());
  must(ncclGroupStart());
  expect("the end of the next group", ncclGroupEnd(), ncclSuccess);

  ncclSimInfo_t uninitialized{.size = sizeof(ncclSimInfo_t)};
  must(ncclGroupStart());
  expect("a simulation without its initializer", ncclGroupSimulateEnd(&uninitialized));
  defined("the text of ncclInvalidUsage", ncclGetErrorString(ncclInvalidUsage),
          "invalid usage (run with NCCL_DEBUG=WARN for details)", source::kNccl);
});

const Program kSetUp("nccl/set-up", 1, [] {
  int count = 0;
  must(cudaGetDeviceCount(&count));
  ncclUniqueId ids[] = {new_id(), new_id()};
  auto* comm = reinterpret_cast<ncclComm_t>(&count);
  expect("a rank past the last", ncclCommInitRank(&comm, 1, ids[0], 1));
  defined("it leaves a null communicator", comm == nullptr, true, source::kNccl);
  defined("it opens a context all the same", has_context(0), true, source::kNccl);
  expect("no ranks", ncclCommInitRank(&comm, 0, ids[0], 0));
  expect("no place for the communicator", ncclCommInitRank(nullptr, 1, ids[0], 0));
  expect("more ids than ranks", ncclCommInitRankScalable(&comm, 1, 0, 2, ids, nullptr));

  ncclConfig_t config{.size = sizeof(ncclConfig_t)};
  expect("a configuration without its initializer", ncclCommInitRankConfig(&comm, 1, ids[0], 0, &config));
  config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 2;
  expect("blocking = 2", ncclCommInitRankConfig(&comm, 1, ids[0], 0, &config));

  ncclComm_t pair[2];
  const int same[] = {0, 0};
  expect("ncclCommInitAll on no such device", ncclCommInitAll(pair, 1, &count));
  expect("ncclCommInitAll on one device twice", ncclCommInitAll(pair, 2, same), ncclInvalidUsage);
});

const Program kCalls("nccl/calls", 1, [] {
  ncclComm_t comm = nullptr;
  must(ncclCommInitRank(&comm, 1, new_id(), 0));
  int* values = device_ints(2);
  const auto reduce = [&](ncclDataType_t type, ncclRedOp_t reduction, size_t count = 1) {
    return ncclAllReduce(values, values + 1, count, type, reduction, comm, nullptr);
  };
  expect("a root past the last", ncclBroadcast(values, values, 1, ncclInt, 1, comm, nullptr));
  undefined("its message", ncclGetLastError(comm));
  expect("a peer past the last", ncclSend(values, 1, ncclInt, 1, comm, nullptr));
  expect("no such type", reduce(ncclNumTypes, ncclSum));
  expect("no elements", reduce(ncclInt, ncclSum, 0), ncclSuccess);
  expect("ncclCommCount without a place for it", ncclCommCount(comm, nullptr));
  expect("ncclCommGetAsyncError without a place for it", ncclCommGetAsyncError(comm, nullptr));
  // NCCL refuses it below compute capability 9.0.
  undefined("an 8-bit float sum", reduce(ncclFloat8e4m3, ncclSum));

  float factor = 2;
  ncclRedOp_t scaled{};
  must(ncclRedOpCreatePreMulSum(&scaled, &factor, ncclFloat, ncclScalarHostImmediate, comm));
  expect("a scaled sum of another type", reduce(ncclInt, scaled));
  must(ncclRedOpDestroy(scaled, comm));
  expect("a scaled sum that was destroyed", reduce(ncclFloat, scaled));

  ncclResult_t state = ncclInProgress;
  must(ncclCommGetAsyncError(comm, &state));
  expect("the communicator after all these", state, ncclSuccess);
  must(ncclCommFinalize(comm));
  expect("finalizing twice", ncclCommFinalize(comm));
  must(ncclCommDestroy(comm));
});

}  // namespace
}  // namespace ranksan::conformance
