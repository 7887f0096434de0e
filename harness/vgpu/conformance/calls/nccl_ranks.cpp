// Two ranks, each a process, on one GPU. With host ids of their own, NCCL takes them for two machines.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include "hold.hpp"

namespace ranksan::conformance {
namespace {

using Values = std::array<int, 4>;

struct Shared {
  ncclUniqueId id;
  std::atomic<int> meetings[2];
};

void pause_briefly() { std::this_thread::sleep_for(std::chrono::milliseconds(2)); }

class Rank {
 public:
  Rank(int number, Shared& shared) : number(number), shared_(shared) {
    if (number == 0) must(ncclGetUniqueId(&shared.id));
    meet();
  }

  void meet() {
    const int mine = ++shared_.meetings[number];
    while (shared_.meetings[1 - number] < mine) pause_briefly();
  }

  // Both ranks make the call, rank 1 late. Tells rank 0 whether it had to wait for that.
  bool waits_for_peer(std::chrono::milliseconds patience, const std::function<ncclResult_t()>& call) {
    if (number == 0) return waits_for([&] { meet(); }, patience, [&] { must(call()); });
    meet();
    must(call());
    return false;
  }

  ncclResult_t connect(ncclConfig_t* config = nullptr) {
    return ncclCommInitRankConfig(&comm, 2, shared_.id, number, config);
  }

  // Rank 0 puts in 1 2 3 4, and rank 1 puts in 10 20 30 40.
  std::string result_of(const std::function<ncclResult_t()>& call) {
    const int unit = number == 0 ? 1 : 10;
    Values values{unit, 2 * unit, 3 * unit, 4 * unit};
    must(cudaMemcpyAsync(in, values.data(), sizeof values, cudaMemcpyHostToDevice, stream));
    must(cudaMemsetAsync(out, 0, sizeof values, stream));
    must(call());
    must(cudaMemcpyAsync(values.data(), out, sizeof values, cudaMemcpyDeviceToHost, stream));
    must(cudaStreamSynchronize(stream));
    return text(values[0]) + " " + text(values[1]) + " " + text(values[2]) + " " + text(values[3]);
  }

  ncclResult_t sum() { return ncclAllReduce(in, out, 4, ncclInt, ncclSum, comm, stream); }
  ncclResult_t send_to_rank_1() {
    return number == 0 ? ncclSend(in, 1, ncclInt, 1, comm, stream) : ncclRecv(out, 1, ncclInt, 0, comm, stream);
  }
  ncclResult_t finished(ncclResult_t result) {
    must(cudaStreamSynchronize(stream));
    return result;
  }
  std::string says(const std::string& subject) const { return "rank " + text(number) + ": " + subject; }

  const int number;
  ncclComm_t comm = nullptr;
  const cudaStream_t stream = new_stream();
  int *const in = device_ints(4), *const out = device_ints(4);

 private:
  Shared& shared_;
};

enum class Hosts { kOne, kTwo };

Program on_two_ranks(const std::string& name, Hosts hosts, const std::function<void(Rank&)>& body) {
  return {name, 1, [=] {
            void* memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
            if (memory == MAP_FAILED) throw std::runtime_error("mmap failed");
            Shared& shared = *new (memory) Shared{};
            // CUDA has not started, so the child may use it.
            const pid_t child = fork();
            if (child < 0) throw std::runtime_error("fork failed");
            if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
            setenv("NCCL_HOSTID", child == 0 && hosts == Hosts::kTwo ? "second" : "first", 1);
            Rank rank(child == 0 ? 1 : 0, shared);
            body(rank);
            rank.meet();
            must(ncclCommAbort(rank.comm));
            int status = 0;
            if (child != 0 && (waitpid(child, &status, 0) != child || status != 0)) {
              throw std::runtime_error("rank 1 failed");
            }
          }};
}

const Program kDuplicate = on_two_ranks("nccl/duplicate-gpu", Hosts::kOne, [](Rank& rank) {
  defined(rank.says("set-up"), rank.connect(), ncclInvalidUsage, source::kNccl);
  const std::string message = ncclGetLastError(nullptr);
  defined(rank.says("its message"), message.substr(0, message.find(" both")),
          "Duplicate GPU detected : rank " + text(rank.number) + " and rank " + text(1 - rank.number), source::kNccl);
  rank.comm = nullptr;
});

const Program kResults = on_two_ranks("nccl/results", Hosts::kTwo, [](Rank& r) {
  must(r.connect());
  const auto expect = [&](const char* name, const char* first, const char* second, auto call, auto... options) {
    defined(r.says(name), r.result_of([&] { return call(r.in, r.out, 2, ncclInt, options..., r.comm, r.stream); }),
            r.number == 0 ? first : second, "nccl.h");
  };
  expect("sum", "11 22 0 0", "11 22 0 0", ncclAllReduce, ncclSum);
  expect("product", "10 40 0 0", "10 40 0 0", ncclAllReduce, ncclProd);
  expect("minimum", "1 2 0 0", "1 2 0 0", ncclAllReduce, ncclMin);
  expect("average", "5 11 0 0", "5 11 0 0", ncclAllReduce, ncclAvg);
  expect("reduce to rank 1", "0 0 0 0", "10 20 0 0", ncclReduce, ncclMax, 1);
  expect("broadcast from rank 1", "10 20 0 0", "10 20 0 0", ncclBroadcast, 1);
  expect("all-gather", "1 2 10 20", "1 2 10 20", ncclAllGather);
  expect("reduce-scatter", "11 22 0 0", "33 44 0 0", ncclReduceScatter, ncclSum);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
  expect("all-to-all", "1 2 10 20", "3 4 30 40", ncclAlltoAll);
#endif
  defined(r.says("send"), r.result_of([&] { return r.send_to_rank_1(); }), r.number == 0 ? "0 0 0 0" : "1 0 0 0",
          "nccl.h");

  const auto in_a_group_that_fails = [&] {
    must(ncclGroupStart());
    must(r.sum());
    ncclBroadcast(r.in, r.out, 1, ncclInt, 2, r.comm, r.stream);
    defined(r.says("the end of a group with a wrong call"), ncclGroupEnd(), ncclInvalidArgument, source::kNccl);
    return ncclSuccess;
  };
  defined(r.says("that group's sum"), r.result_of(in_a_group_that_fails), "0 0 0 0", source::kNccl);

  ncclComm_t reversed = nullptr;
  int place = -1;
  must(ncclCommSplit(r.comm, 0, 1 - r.number, &reversed, nullptr));
  must(ncclCommUserRank(reversed, &place));
  defined(r.says("its place after a split by reversed keys"), place, 1 - r.number, "nccl.h");
  r.meet();
  must(ncclCommAbort(reversed));
});

const Program kWaits = on_two_ranks("nccl/waits", Hosts::kTwo, [](Rank& rank) {
  const auto expect = [&](const std::string& subject, bool waits, const std::function<ncclResult_t()>& call) {
    const bool waited = rank.waits_for_peer(waits ? kBriefly : kAtLength, call);
    if (rank.number == 0) defined(subject + " waits for the peer", waited, waits, "nccl.h");
    must(cudaDeviceSynchronize());
  };
  const auto look = [&](const std::string& subject, const std::function<ncclResult_t()>& call) {
    const bool waited = rank.waits_for_peer(kBriefly, call);
    if (rank.number == 0) undefined(subject + " waits for the peer", waited);
    must(cudaDeviceSynchronize());
  };
  expect("set-up", true, [&] { return rank.connect(); });
  // NCCL connects its rings and peers on first use, on the calling thread.
  look("the first all-reduce", [&] { return rank.sum(); });
  expect("a later all-reduce", false, [&] { return rank.sum(); });
  expect("its stream", true, [&] { return rank.finished(rank.sum()); });
  look("the first send", [&] { return rank.send_to_rank_1(); });
  expect("a later send", false, [&] { return rank.send_to_rank_1(); });
  look("a small send's stream", [&] { return rank.finished(rank.send_to_rank_1()); });
  const auto broadcast = [&] { return ncclBroadcast(rank.in, rank.out, 1, ncclInt, 0, rank.comm, rank.stream); };
  must(rank.finished(broadcast()));
  look("the stream of a small broadcast's root", [&] { return rank.finished(broadcast()); });
});

const Program kAbort = on_two_ranks("nccl/abort", Hosts::kTwo, [](Rank& rank) {
  must(rank.connect());
  must(rank.finished(rank.sum()));
  rank.meet();
  if (rank.number == 1) return;
  must(rank.sum());
  std::this_thread::sleep_for(kBriefly);
  ncclResult_t state = ncclInProgress;
  must(ncclCommGetAsyncError(rank.comm, &state));
  defined("the stream of an unmatched all-reduce", cudaStreamQuery(rank.stream), cudaErrorNotReady, "nccl.h");
  defined("its communicator", state, ncclSuccess, source::kNccl);
  defined("ncclCommAbort", ncclCommAbort(std::exchange(rank.comm, nullptr)), ncclSuccess, "nccl.h");
  defined("the stream after it", cudaStreamSynchronize(rank.stream), cudaSuccess, source::kNccl);
});

const Program kNonBlocking = on_two_ranks("nccl/non-blocking", Hosts::kTwo, [](Rank& rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  int size = 0;
  if (rank.number == 0) {
    defined("set-up without the peer", rank.connect(&config), ncclInProgress, source::kNccl);
    defined("ncclCommCount meanwhile", ncclCommCount(rank.comm, &size), ncclInvalidArgument, source::kNccl);
  }
  rank.meet();
  if (rank.number == 1) rank.connect(&config);
  ncclResult_t state = ncclInProgress;
  for (; state == ncclInProgress; pause_briefly()) must(ncclCommGetAsyncError(rank.comm, &state));
  defined(rank.says("set-up with the peer"), state, ncclSuccess, source::kNccl);
});

}  // namespace
}  // namespace ranksan::conformance
