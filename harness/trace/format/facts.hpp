// Facts: the rare events of a job, kept for its whole run. They are stored by field name, so a
// field or a kind of fact can be added without a new format version. docs/formats.md says how.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "harness/trace/format/activity.hpp"
#include "harness/trace/format/declare.hpp"
#include "harness/trace/format/detail.hpp"
#include "harness/trace/format/shared_list.hpp"

namespace ranksan::trace {

/// A compound statement around a line of source.
struct Block {
  int line = 0;
  bool loop = false;   ///< Otherwise it is a branch.
  std::string header;  ///< Its first line, without indentation.
  RANKSAN_FIELDS(line, loop, header)
};

struct Frame {
  std::string file;
  int line = 0;
  std::string function;
  /// A native frame is recorded as an offset in a module, and gets its file and line later.
  std::string module;
  std::uint64_t offset = 0;

  // Set once the supervisor has resolved the frame.
  bool user = false;                 ///< The job's own code, not a library's.
  std::vector<Block> blocks;         ///< Within its function, innermost first.
  int excerpt_line = 0;              ///< The number of the excerpt's first line.
  std::vector<std::string> excerpt;  ///< The source around a user's frame.
  RANKSAN_FIELDS(file, line, function, module, offset, user, blocks, excerpt_line, excerpt)
};

/// Innermost frame first.
using Stack = std::vector<Frame>;

// ---- Recorded by the probe, in each process's trace.

struct Start {
  Nanos time = 0;
  int pid = 0;
  int parent = 0;
  std::string host;
  std::string torch_version;
  std::string python_library;  ///< The standard library's folder. Empty in a C++ program.
  // From torchrun's variables, which the children of a rank inherit too.
  int rank = kNoRank;
  int world_size = 0;
  std::string rendezvous;
  RANKSAN_FACT(0, kEssential, time, pid, parent, host, torch_version, python_library, rank, world_size, rendezvous)
};

struct Site {
  SiteId id = 0;
  Stack frames;
  RANKSAN_FACT(1, kStacks, id, frames)
};

/// The process is a rank.
struct Join {
  int rank = 0;
  int world_size = 0;
  std::string rendezvous;  ///< Differs between jobs, and between restarts of one.
  RANKSAN_FACT(2, kEssential, rank, world_size, rendezvous)
};

/// An attempt to meet the other ranks. A later one takes its place.
struct Rendezvous {
  int rank = kNoRank;
  int world_size = 0;
  std::string host;  ///< Of the store, or the path of its file. Empty if the job brought a store of another kind.
  int port = 0;
  std::string launch;     ///< Equal in the processes that one launcher started. Empty if that is not known.
  int launched = 0;       ///< How many those are.
  int launcher_port = 0;  ///< Where that launcher told them to meet.
  bool unserved = false;  ///< It takes the store for its launcher's, so it opens none, and nothing listens there.
  std::string holder;     ///< What had the port, if the process could not open a store for that reason.
  SiteId site = 0;
  Nanos time = 0;
  RANKSAN_FACT(37, kEssential, rank, world_size, host, port, launch, launched, launcher_port, unserved, holder, site,
               time)
};

/// The process began to create a group, of which it need not be a member.
struct Group {
  std::uint32_t id = 0;  ///< Local to the process.
  std::string name;
  int generation = 0;  ///< How many earlier groups had this name.
  RankList ranks;      ///< Empty if the group was made behind the probe's back.
  int size = 0;
  std::string backend;
  int device = -1;
  SiteId site = 0;
  Nanos time = 0;
  RANKSAN_FACT(3, kEssential, id, name, generation, ranks, size, backend, device, site, time)
};

/// Groups that the process is not in, like this first one but for their numbers and their members.
struct GroupSeries : Group {
  int count = 1;
  int name_step = 0;  ///< How much higher each one's number is than the last one's.
  int rank_step = 0;  ///< Likewise for each of its members.
  RANKSAN_FACT(31, kEssential, id, name, generation, ranks, size, backend, device, site, time, count, name_step,
               rank_step)
};

struct GroupDestroyed {
  std::uint32_t id = 0;
  SiteId site = 0;
  Nanos time = 0;
  Progress progress;
  RANKSAN_FACT(4, kEssential, id, site, time, progress)
};

struct Gpu {
  int device = 0;
  std::string uuid;
  std::string name;
  RANKSAN_FACT(5, kEssential, device, uuid, name)
};

/// CUPTI is delivering callbacks, so a context or wait that is not in the trace did not happen.
struct CuptiAttached {
  RANKSAN_FACT(6, kEssential)
};

/// CUPTI delivers no callbacks, or no more.
struct CuptiLost {
  std::string reason;
  RANKSAN_FACT(30, kEssential, reason)
};

struct Context {
  int device = 0;
  SiteId site = 0;
  Nanos time = 0;
  RANKSAN_FACT(7, kEssential, device, site, time)
};

/// Something that trains on several ranks. A later fact with the same id takes this one's place.
struct Model {
  // Where no wrapper or placement promises that the peers' parameters are equal, what shows that one should be:
  static constexpr const char* kByTraining = "training";  ///< It gets equal gradients or updates.
  static constexpr const char* kByStart = "start";        ///< That, or it began equal, as all the others did.

  std::uint32_t id = 0;
  std::string wrapper;                 ///< Empty if there is none.
  RankList peers;                      ///< With the rank itself.
  SharedList<std::string> parameters;  ///< Those of which every peer holds the same part.
  std::vector<int> devices;
  SiteId site = 0;
  SharedList<std::uint64_t> sizes;  ///< How many elements each of `parameters` has. Empty up to release 0.2.0.
  bool data_parallel = true;        ///< The peers should train on different samples.
  std::string inferred;             ///< Empty if equality is promised.
  RANKSAN_FACT(9, kTraining, id, wrapper, peers, parameters, devices, site, sizes, data_parallel, inferred)
};

/// Where something that a finding may concern was built or loaded.
struct Origin {
  static constexpr const char* kOptimizer = "optimizer";
  static constexpr const char* kState = "state";
  std::string what;
  SiteId site = 0;
  Progress progress;
  bool after_model = false;
  RANKSAN_FACT(10, kTraining, what, site, progress, after_model)
};

/// One iteration over a loader, as far as its sampler tells.
struct Pass {
  std::uint32_t id = 0;  ///< From 1, in each process.
  std::uint32_t loader = 0;
  bool shuffles = false;
  std::int64_t seed = 0;
  std::int64_t epoch = 0;
  int shards = 0;  ///< Zero without a distributed sampler.
  int shard = 0;
  SiteId site = 0;
  SiteId loader_site = 0;
  SiteId sampler_site = 0;
  Progress progress;
  std::int64_t length = 0;      ///< Of a dataset that is indexed. Otherwise zero.
  std::int64_t batch_size = 0;  ///< Zero if it is not known.
  int streams = 0;              ///< How many workers take turns, each with its own copy of an iterable dataset.
  bool custom = false;          ///< A sampler that is not PyTorch's decides the order.
  bool dealt = false;           ///< A sampler is told of several ranks, and so deals the indices out among them.
  RANKSAN_FACT(11, kTraining, id, loader, shuffles, seed, epoch, shards, shard, site, loader_site, sampler_site,
               progress, length, batch_size, streams, custom, dealt)
};

/// Fingerprints of what an indexed dataset keeps at evenly spaced indices, before any augmentation.
struct Records {
  std::uint32_t pass = 0;
  SharedList<std::uint64_t> rows;
  bool indirect = false;       ///< They are only indices into something that could not be read.
  std::uint64_t settings = 0;  ///< A hash of the dataset's numbers and strings, such as a path or an offset.
  RANKSAN_FACT(36, kTraining, pass, rows, indirect, settings)
};

/// The first indices that a pass drew.
struct PassOrder {
  std::uint32_t pass = 0;
  std::uint64_t hash = 0;
  int indices = 0;
  bool ascending = false;
  RANKSAN_FACT(12, kTraining, pass, hash, indices, ascending)
};

/// The first backward on a batch of this pass began.
struct PassTrained {
  std::uint32_t pass = 0;
  Progress progress;
  RANKSAN_FACT(26, kTraining, pass, progress)
};

struct PassExhausted {
  std::uint32_t pass = 0;
  std::uint32_t batches = 0;
  Progress progress;
  RANKSAN_FACT(13, kTraining, pass, batches, progress)
};

/// Fingerprints of the rows that entered one forward.
struct Samples {
  std::uint32_t model = 0;
  Progress progress;
  SiteId site = 0;
  std::vector<std::uint64_t> rows;
  int later_forwards = 0;    ///< How many of the model's followed, before the backward.
  std::vector<double> loss;  ///< One number, if the backward began from one.
  std::uint64_t draws = 0;   ///< A hash of the generators' states, if the forward drew random numbers.
  bool unstepped = false;    ///< No optimizer has been seen to step, so the weights may never change.
  bool from_loss = false;    ///< No batch could be read, and the one row is the loss.
  RANKSAN_FACT(14, kTraining, model, progress, site, rows, later_forwards, loss, draws, unstepped, from_loss)
};

/// Fingerprints of a model's parameters. Ranks are comparable where `backwards` and `collectives` are equal.
struct Digest {
  std::uint32_t model = 0;
  std::uint32_t backwards = 0;    ///< Taken as this backward began. Zero: just after the model was built.
  std::uint64_t collectives = 0;  ///< Issued so far in the model's group. Without one, the updates so far.
  bool local_steps = false;       ///< The optimizer has stepped on gradients that were not reduced.
  bool closing = false;           ///< Taken as the model or its group went away.
  SiteId site = 0;
  SharedList<std::uint64_t> parameters;
  bool gradients = false;  ///< It is of their gradients, as an optimizer stepped. `collectives` counts these.
  bool bypassed = false;   ///< No forward has gone through the wrapper.
  RANKSAN_FACT(15, kTraining, model, backwards, collectives, local_steps, closing, site, parameters, gradients,
               bypassed)
};

/// The stream of a forward, and the one on which a parameter's gradient will accumulate.
struct GradientStream {
  std::uint32_t model = 0;
  std::string parameter;
  std::uint64_t forward_stream = 0;
  std::uint64_t accumulate_stream = 0;
  SiteId site = 0;
  RANKSAN_FACT(16, kTraining, model, parameter, forward_stream, accumulate_stream, site)
};

/// A sign that the process may be on its way out.
struct Exit {
  static constexpr const char* kUncaught = "uncaught";  ///< An exception.
  static constexpr const char* kHandled = "handled";    ///< An exception that was being handled, or was printed.
  static constexpr const char* kCall = "call";          ///< exit() or its like.
  static constexpr const char* kSignal = "signal";
  std::string how;
  std::string text;
  SiteId site = 0;
  Nanos time = 0;
  Progress progress;
  RANKSAN_FACT(17, kEssential, how, text, site, time, progress)
};

/// The program ran its exit handlers.
struct Finish {
  Nanos time = 0;
  int status = 0;
  RANKSAN_FACT(18, kEssential, time, status)
};

struct KernelName {
  std::uint64_t id = 0;  ///< A hash of the name.
  std::string name;
  RANKSAN_FACT(28, kTraining, id, name)
};

/// Evidence was lost, so the job cannot be called clean.
struct Gap {
  std::string reason;
  bool partial = false;      ///< Every group and collective is still recorded, so hangs can be proved.
  bool misnumbered = false;  ///< Recording went on without one, so the places of collectives do not compare.
  RANKSAN_FACT(19, kEssential, reason, partial, misnumbered)
};

// ---- Recorded by the supervisor, in a trace of its own.

struct Launch {
  Nanos time = 0;
  std::vector<std::string> command;
  std::string directory;
  int virtual_gpus = 0;
  Nanos stall_timeout = 0;
  bool share_gpu = false;
  std::string host;
  int nodes = 1;               ///< How many supervisors the job needs.
  int node_rank = kNoRank;     ///< Which of them this is, if the launcher was told.
  bool leaves_stalls = false;  ///< At the stall timeout it warns, and lets the job run on.
  RANKSAN_FACT(20, kEssential, time, command, directory, virtual_gpus, stall_timeout, share_gpu, host, nodes, node_rank,
               leaves_stalls)
};

struct ResolvedSite {
  SiteId id = 0;
  Stack frames;
  RANKSAN_FACT(21, kStacks, id, frames)
};

struct Gone {
  int pid = 0;
  Nanos time = 0;
  int wait_status = -1;    ///< As waitpid gives it. Negative if the process's parent took it first.
  bool dismissed = false;  ///< Its launcher killed it, after another traced process had failed.
  RANKSAN_FACT(22, kEssential, pid, time, wait_status, dismissed)
};

struct Thread {
  int pid = 0;  ///< The rank's, or one of its workers'.
  int tid = 0;
  std::string name;
  Stack python;
  Stack native;
  RANKSAN_FIELDS(pid, tid, name, python, native)
};

/// A look at a rank from outside.
struct Inspection {
  int pid = 0;
  Nanos time = 0;
  double cpu_share = 0;  ///< Of one core, with its workers, since the job went quiet.
  double io_bytes_per_second = 0;
  bool stopped = false;  ///< By a signal or a debugger.
  std::vector<Thread> threads;
  std::vector<std::string> missing;  ///< What could not be had, and why.
  RANKSAN_FACT(23, kStacks, pid, time, cpu_share, io_bytes_per_second, stopped, threads, missing)
};

/// NVML lists the process on this GPU.
struct GpuMemory {
  int pid = 0;
  Nanos time = 0;
  std::string uuid;
  std::uint64_t bytes = 0;
  RANKSAN_FACT(29, kTraining, pid, time, uuid, bytes)
};

/// The job asked virtual GPUs for something that they cannot do, so its failure is not its own.
struct Unsupported {
  std::string what;
  RANKSAN_FACT(27, kEssential, what)
};

struct Notice {
  std::string text;
  RANKSAN_FACT(24, kEssential, text)
};

/// The supervisor, or all of its ranks, stopped running or ran again. The time between does not count as waiting.
struct Suspension {
  Nanos time = 0;
  bool began = false;
  RANKSAN_FACT(32, kEssential, time, began)
};

/// While its ranks recorded nothing, a process of the node wrote to a file or was held by a debugger.
struct Busy {
  Nanos time = 0;
  RANKSAN_FACT(33, kStacks, time)
};

/// The rank's world was stuck for good, so the timeout of the collective that it waited for was brought forward.
struct Expiry {
  int pid = 0;
  Nanos time = 0;
  int round = 0;  ///< From 1. The job may catch the error, and get stuck again.
  std::uint64_t collective = 0;
  Nanos delay = 0;  ///< How much later than the first of its round it times out.
  // The finding, for when the ring no longer holds its evidence.
  std::string kind;
  std::string message;
  RANKSAN_FACT(34, kEssential, pid, time, round, collective, delay, kind, message)
};

/// A signal asked the job to stop. It may save its state first, or go on.
struct Interruption {
  Nanos time = 0;
  RANKSAN_FACT(35, kEssential, time)
};

/// The job ended, or the supervisor began to end it. Nothing later is judged.
struct End {
  static constexpr const char* kExited = "exited";
  static constexpr const char* kStopped = "stopped";
  static constexpr const char* kInterrupted = "interrupted";  ///< After an interruption, and not with success.
  static constexpr const char* kShortened = "shortened";      ///< It had taken all the steps that were asked of it.
  std::string how;
  Nanos time = 0;
  int status = 0;  ///< As a shell gives it.
  RANKSAN_FACT(25, kEssential, how, time, status)
};

/// Traces of earlier releases hold facts of these types, which nothing reads. Their numbers cannot be used again.
constexpr std::array<std::uint32_t, 1> kRetiredTypes = {8};

using Fact =
    std::variant<Start, Site, Join, Rendezvous, Group, GroupSeries, GroupDestroyed, Gpu, CuptiAttached, CuptiLost,
                 Context, Model, Origin, Pass, Records, PassOrder, PassTrained, PassExhausted, Samples, Digest,
                 GradientStream, Exit, Finish, KernelName, Gap, Launch, ResolvedSite, Gone, Inspection, GpuMemory,
                 Unsupported, Notice, Suspension, Busy, Expiry, Interruption, End, Detail>;

/// Null if the fact is not a detail of this type.
template <typename Type>
const Type* detail_of(const Fact& fact) {
  const auto* detail = std::get_if<Detail>(&fact);
  return detail != nullptr ? detail->as<Type>() : nullptr;
}

}  // namespace ranksan::trace
