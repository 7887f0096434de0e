// One thread drives all ranks, which works only because no call waits for another rank.
#include <gmock/gmock.h>
#include <nccl.h>

#include <functional>
#include <numeric>
#include <thread>

#include "support.hpp"

namespace ranksan::vgpu::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Values = std::vector<int>;

constexpr int kRanks = 3;
// One element; sharded in one round; several rounds with a ragged end.
constexpr size_t kCounts[] = {1, 10'001, 300'007};

class VirtualNccl : public ::testing::Test {
 protected:
  VirtualNccl() {
    EXPECT_OK(ncclCommInitAll(comms, kRanks, nullptr));
    each([&](int rank) { streams[rank] = new_stream(); });
  }

  ~VirtualNccl() override {
    for (ncclComm_t comm : comms) EXPECT_OK(ncclCommAbort(comm));
  }

  static void each(const std::function<void(int)>& body) {
    for (int rank = 0; rank < kRanks; ++rank) {
      EXPECT_OK(cudaSetDevice(rank));
      body(rank);
    }
  }

  void on_all(const std::function<ncclResult_t(int, ncclComm_t, cudaStream_t)>& call) {
    each([&](int rank) { EXPECT_OK(call(rank, comms[rank], streams[rank])); });
    for (cudaStream_t stream : streams) EXPECT_OK(cudaStreamSynchronize(stream));
  }

  bool hangs(int rank) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return cudaStreamQuery(streams[rank]) == cudaErrorNotReady;
  }

  template <class T>
  void check_reductions(ncclDataType_t type) {
    const std::pair<ncclRedOp_t, float> cases[] = {
        {ncclSum, 6}, {ncclProd, 4}, {ncclMax, 4}, {ncclMin, 1}, {ncclAvg, 2}};
    for (const auto& [reduction, expected] : cases) {
      T values[kRanks] = {T(1.f), T(4.f), T(1.f)};
      on_all([&](int r, auto comm, auto stream) {
        return ncclAllReduce(values + r, values + r, 1, type, reduction, comm, stream);
      });
      for (const T value : values) EXPECT_EQ(static_cast<float>(value), expected) << type << " " << reduction;
    }
  }

  ncclComm_t comms[kRanks] = {};
  cudaStream_t streams[kRanks] = {};
};

Values ramp(size_t count, int start, int step = 1) {
  Values values(count);
  for (size_t i = 0; i < count; ++i) values[i] = start + step * static_cast<int>(i);
  return values;
}

Values joined(size_t count, const std::function<int(int)>& start_of) {
  Values all;
  for (int rank = 0; rank < kRanks; ++rank) std::ranges::copy(ramp(count, start_of(rank)), std::back_inserter(all));
  return all;
}

TEST_F(VirtualNccl, ReducesEveryTypeInEveryWay) {
  check_reductions<int8_t>(ncclInt8);
  check_reductions<uint8_t>(ncclUint8);
  check_reductions<int32_t>(ncclInt32);
  check_reductions<uint32_t>(ncclUint32);
  check_reductions<int64_t>(ncclInt64);
  check_reductions<uint64_t>(ncclUint64);
  check_reductions<__half>(ncclFloat16);
  check_reductions<float>(ncclFloat32);
  check_reductions<double>(ncclFloat64);
  check_reductions<__nv_bfloat16>(ncclBfloat16);
  check_reductions<__nv_fp8_e4m3>(ncclFloat8e4m3);
  check_reductions<__nv_fp8_e5m2>(ncclFloat8e5m2);
}

TEST_F(VirtualNccl, EveryCollectiveCarriesEverySize) {
  for (const size_t n : kCounts) {
    SCOPED_TRACE(n);
    const int size = static_cast<int>(n);
    const Values in[] = {ramp(kRanks * n, 0), ramp(kRanks * n, 10), ramp(kRanks * n, 20)};
    Values out[kRanks];
    const auto run = [&](size_t out_count, auto collective, auto... options) {
      for (Values& values : out) values.assign(out_count, 0);
      on_all([&](int r, auto comm, auto stream) {
        return collective(in[r].data(), out[r].data(), n, ncclInt, options..., comm, stream);
      });
    };
    const Values gathered = joined(n, [](int rank) { return 10 * rank; });

    run(n, ncclAllReduce, ncclSum);
    each([&](int r) { EXPECT_TRUE(out[r] == ramp(n, 30, 3)); });
    run(n, ncclReduce, ncclMax, 1);
    each([&](int r) { EXPECT_TRUE(out[r] == (r == 1 ? ramp(n, 20) : Values(n))); });
    run(n, ncclReduceScatter, ncclSum);
    each([&](int r) { EXPECT_TRUE(out[r] == ramp(n, 30 + 3 * r * size, 3)); });
    run(n, ncclBroadcast, 2);
    each([&](int r) { EXPECT_TRUE(out[r] == ramp(n, 20)); });
    run(n, ncclScatter, 1);
    each([&](int r) { EXPECT_TRUE(out[r] == ramp(n, 10 + r * size)); });
    run(kRanks * n, ncclAllGather);
    each([&](int r) { EXPECT_TRUE(out[r] == gathered); });
    run(kRanks * n, ncclGather, 2);
    each([&](int r) { EXPECT_TRUE(out[r] == (r == 2 ? gathered : Values(kRanks * n))); });
    run(kRanks * n, ncclAlltoAll);
    each([&](int r) { EXPECT_TRUE(out[r] == joined(n, [&](int from) { return 10 * from + r * size; })); });
  }
}

TEST_F(VirtualNccl, GroupedSendsAndReceivesRunSideBySide) {
  for (const size_t n : kCounts) {
    const Values in[] = {ramp(n, 0), ramp(n, 10), ramp(n, 20)};
    std::vector<Values> out(kRanks, Values(kRanks * n));
    on_all([&](int rank, auto comm, auto stream) {
      ncclGroupStart();
      for (int peer = 0; peer < kRanks; ++peer) ncclSend(in[rank].data(), n, ncclInt, peer, comm, stream);
      for (int peer = 0; peer < kRanks; ++peer) ncclRecv(&out[rank][peer * n], n, ncclInt, peer, comm, stream);
      return ncclGroupEnd();
    });
    each([&](int r) { EXPECT_TRUE(out[r] == joined(n, [](int rank) { return 10 * rank; })); });
  }
}

TEST_F(VirtualNccl, OnlyTheFirstSmallSendWaitsForItsReceive) {
  const int sent[] = {4, 5};
  int received[2] = {};
  EXPECT_OK(ncclSend(sent, 1, ncclInt, 1, comms[0], streams[0]));
  EXPECT_TRUE(hangs(0));
  EXPECT_OK(ncclRecv(received, 1, ncclInt, 0, comms[1], streams[1]));
  EXPECT_OK(ncclSend(sent + 1, 1, ncclInt, 1, comms[0], streams[0]));
  EXPECT_OK(cudaStreamSynchronize(streams[0]));
  EXPECT_OK(ncclRecv(received + 1, 1, ncclInt, 0, comms[1], streams[1]));
  EXPECT_OK(cudaStreamSynchronize(streams[1]));
  EXPECT_THAT(received, ElementsAre(4, 5));
}

TEST_F(VirtualNccl, ARootRunsOneSmallBroadcastAhead) {
  int values[kRanks][3] = {{4, 5, 6}};
  const auto broadcast = [&](int rank, int index) {
    EXPECT_OK(cudaSetDevice(rank));
    EXPECT_OK(ncclBcast(&values[rank][index], 1, ncclInt, 0, comms[rank], streams[rank]));
  };
  broadcast(0, 0);
  EXPECT_TRUE(hangs(0));
  for (const int rank : {1, 2}) broadcast(rank, 0);
  broadcast(0, 1);
  EXPECT_OK(cudaStreamSynchronize(streams[0]));
  broadcast(0, 2);
  EXPECT_TRUE(hangs(0));
  for (const int rank : {1, 2}) {
    for (const int index : {1, 2}) broadcast(rank, index);
  }
  each([&](int rank) {
    EXPECT_OK(cudaStreamSynchronize(streams[rank]));
    EXPECT_THAT(values[rank], ElementsAre(4, 5, 6));
  });
}

TEST_F(VirtualNccl, RootsThatRanAheadOfAMismatchHangInTheNextCollective) {
  int values[kRanks] = {1, 2, 3};
  const auto sum = [&](int r) {
    return ncclAllReduce(values + r, values + r, 1, ncclInt, ncclSum, comms[r], streams[r]);
  };
  on_all([&](int r, auto, auto) { return sum(r); });
  on_all([&](int r, auto comm, auto stream) { return ncclBcast(values + r, 1, ncclInt, r, comm, stream); });
  each(sum);
  each([&](int rank) { EXPECT_TRUE(hangs(rank)); });
}

TEST_F(VirtualNccl, DifferentReductionsHangUntilAbort) {
  int values[kRanks] = {1, 2, 3};
  each([&](int r) { ncclAllReduce(values + r, values + r, 1, ncclInt, r ? ncclSum : ncclMax, comms[r], streams[r]); });
  each([&](int rank) { EXPECT_TRUE(hangs(rank)); });
  EXPECT_OK(ncclCommAbort(std::exchange(comms[0], nullptr)));
  EXPECT_OK(cudaStreamSynchronize(streams[0]));
  EXPECT_TRUE(hangs(1));
  EXPECT_THAT(values, ElementsAre(1, 2, 3));
}

TEST_F(VirtualNccl, AReceiveOfAnotherSizeHangs) {
  int sent[] = {4, 5}, received = 0;
  EXPECT_OK(ncclSend(sent, 2, ncclInt, 1, comms[0], streams[0]));
  EXPECT_OK(ncclRecv(&received, 1, ncclInt, 0, comms[1], streams[1]));
  EXPECT_OK(cudaStreamSynchronize(streams[0]));
  EXPECT_TRUE(hangs(1));
  EXPECT_EQ(received, 0);
}

TEST_F(VirtualNccl, SplitOrdersByKeyAndShrinkNeedsOnlyTheSurvivors) {
  int after_split[kRanks] = {-1, -1, -1}, after_shrink[kRanks] = {-1, -1, -1};
  std::vector<std::jthread> threads;
  each([&](int rank) {
    threads.emplace_back([&, rank] {
      ncclComm_t child = nullptr;
      EXPECT_OK(ncclCommSplit(comms[rank], rank == 1 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &child, nullptr));
      if (child) ncclCommUserRank(child, after_split + rank);
      int lost = 0;
      if (rank == lost) return;
      EXPECT_OK(ncclCommShrink(comms[rank], &lost, 1, &child, nullptr, NCCL_SHRINK_DEFAULT));
      ncclCommUserRank(child, after_shrink + rank);
    });
  });
  threads.clear();
  EXPECT_THAT(after_split, ElementsAre(1, -1, 0));
  EXPECT_THAT(after_shrink, ElementsAre(-1, 0, 1));
}

TEST_F(VirtualNccl, NonBlockingInitIsInProgressWhileARankIsMissing) {
  ncclUniqueId id;
  EXPECT_OK(ncclGetUniqueId(&id));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t lonely = nullptr;
  EXPECT_EQ(ncclCommInitRankConfig(&lonely, 2, id, 0, &config), ncclInProgress);
  ncclResult_t state = ncclSuccess;
  EXPECT_OK(ncclCommGetAsyncError(lonely, &state));
  EXPECT_EQ(state, ncclInProgress);
  EXPECT_EQ(ncclBcast(&state, 1, ncclInt, 0, lonely, nullptr), ncclInvalidArgument);
  EXPECT_OK(ncclCommAbort(lonely));
}

TEST_F(VirtualNccl, NamesWhatIsWrongWithACall) {
  int value = 0;
  EXPECT_EQ(ncclBcast(&value, 1, ncclInt, 3, comms[0], streams[0]), ncclInvalidArgument);
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("invalid root 3 (root should be in the 0..2 range)"));
  EXPECT_EQ(ncclBcast(&value, 1, ncclNumTypes, 0, comms[0], streams[0]), ncclInvalidArgument);
  EXPECT_EQ(ncclSend(nullptr, 1, ncclInt, 1, comms[0], streams[0]), ncclInvalidArgument);
  EXPECT_EQ(ncclBcast(&value, 1, ncclInt, 0, comms[0], streams[1]), ncclUnhandledCudaError);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);

  ncclComm_t pair[2];
  const int same_gpu[] = {1, 1};
  EXPECT_EQ(ncclCommInitAll(pair, 2, same_gpu), ncclInvalidUsage);
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("Duplicate GPU detected"));
}

}  // namespace
}  // namespace ranksan::vgpu::testing
