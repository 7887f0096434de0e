// Activities: the frequent events of a process, as fixed-size records in its trace's ring.
// The numbers of these enums and the layout of these structs are stored in traces.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "harness/trace/format/declare.hpp"

namespace ranksan::trace {

/// CLOCK_MONOTONIC in nanoseconds. Zero means "not yet".
using Nanos = std::int64_t;
constexpr Nanos kSecond = 1'000'000'000;
Nanos now();

/// A hash of a call stack, so equal on every rank that runs the same code. Zero means "unknown".
using SiteId = std::uint64_t;

enum class Op : std::uint8_t {
  kCreateGroup,
  kBarrier,
  kAllReduce,
  kBroadcast,
  kReduce,
  kAllGather,
  kGather,
  kScatter,
  kReduceScatter,
  kAllToAll,
  kSend,
  kRecv,
};

constexpr bool is_point_to_point(Op op) { return op == Op::kSend || op == Op::kRecv; }

constexpr std::uint8_t kNone = 0xff;
constexpr std::int32_t kNoRank = -1;

/// What a collective asks of the other ranks.
struct Signature {
  Op op = Op::kBarrier;
  std::uint8_t dtype = kNone;      ///< c10::ScalarType
  std::uint8_t reduction = kNone;  ///< c10d::ReduceOp::RedOpType
  std::uint8_t dimensions = 0;     ///< How much of `shape` is set. Zero: only `elements` is known.
  std::int32_t root = kNoRank;     ///< The root, or the peer of a send or receive, as a rank of the job.
  std::int64_t elements = 0;       ///< Zero for an all-to-all whose sizes may differ by rank.
  std::array<std::uint32_t, 4> shape{};
  std::uint64_t layout = 0;   ///< A hash of the sizes, where a list has tensors of several sizes.
  std::uint64_t balance = 0;  ///< All-to-all: sums to zero over the group if what is sent is expected.
  std::int32_t tag = 0;
  bool nccl = false;
  std::array<std::uint8_t, 3> timeout{};  ///< In tenths of a second, low byte first. Ranks need not agree on it.
};

/// Half, Float, Double and BFloat16 of c10::ScalarType.
constexpr bool is_floating(const Signature& signature) {
  return (signature.dtype >= 5 && signature.dtype <= 7) || signature.dtype == 15;
}

/// How long the job lets it wait. Zero if that is not known.
Nanos timeout_of(const Signature& signature);
/// Rounds up, and to at most 19 days.
void set_timeout(Signature& signature, Nanos timeout);

/// A hash of the parts of a signature that must be equal on every rank.
std::uint64_t agreement_key(const Signature& signature);
/// A hash of the sizes above one, or zero for fewer than two of them. A flat buffer may stand in for a shaped one,
/// but two real shapes that differ scramble the data.
std::uint64_t real_shape(const Signature& signature);
std::string_view name(Op op);
/// As in "all_reduce float32[161] SUM".
std::string describe(const Signature& signature);

/// How far a process had come. Each counts what has begun.
struct Progress {
  std::uint32_t forwards = 0;  ///< Of a model, with gradients on.
  std::uint32_t backwards = 0;
  std::uint32_t pass = 0;     ///< The loader pass that last gave a batch. Zero: none has.
  std::uint32_t batches = 0;  ///< Fetches in that pass.
  RANKSAN_FIELDS(forwards, backwards, pass, batches)
};

enum class SpanKind : std::uint8_t {
  kForward,
  kBackward,
  kOptimizer,
  kFetch,       ///< Getting a batch from a loader.
  kWait,        ///< The host waits for the collective whose id is the subject, or with zero for a group to shut down.
  kSync,        ///< The host waits for a GPU. The subject says for how much of it.
  kEvaluation,  ///< A forward with gradients off.
};
constexpr std::uint64_t kWholeGpu = 0, kOneStream = 1;
std::string_view name(SpanKind kind);

enum class ActivityType : std::uint8_t {
  kIssued,
  kReturned,  ///< An NCCL call came back. Until then it may be connecting to the other ranks.
  kCompleted,
  kFailed,
  kSpanBegan,
  kSpanEnded,
  kStreamWait,
  /// Work that a GPU did: `time` is its start, `history` its end, `id` its KernelName, `sequence` its stream,
  /// and `signature.elements` the bytes of a copy.
  kKernel,
  kAwaited,  ///< A stream was made to wait for an NCCL collective.
  kStarted,  ///< The GPU has come to an NCCL send, or at the time `history` to a collective.
  kGaveUp,   ///< A wait with a timeout of its own ran out.
  kThreads,  ///< `sequence` threads and tasks of the job's own now run in the background.
};

enum Flag : std::uint8_t {
  kBlocking = 1,  ///< What the rank does next waits for this collective: the host on Gloo, the stream on NCCL.
  kInBackward = 2,
  kSideThread = 4,    ///< Issued by a thread that is neither the main one nor autograd's.
  kInCollective = 8,  ///< A stream wait that a collective made, for its own stream.
  kUnwaited = 16,     ///< Until kAwaited: no stream of the job's waits for this NCCL collective.
  kQueued = 32,       ///< Until kStarted.
  kBatched = 64,      ///< An NCCL message that starts and ends with the others that have its `history`.
  kGivenUp = 128,     ///< From kGaveUp on.
};

/// Aligned since the kernel's copy into a buffer of these is three times slower otherwise, on AMD's Zen 3.
struct alignas(64) Activity {
  Nanos time = 0;
  ActivityType type = ActivityType::kIssued;
  SpanKind span = SpanKind::kForward;
  std::uint8_t flags = 0;
  std::int8_t device = -1;  ///< The process's own GPU ordinal.
  std::uint32_t group = 0;
  std::uint64_t id = 0;  ///< Of the collective or span, rising in each process. Stream wait: the waiting stream.
  SiteId site = 0;
  /// Collective: its position in the group, or among the messages with the same peer, direction and tag.
  /// Span: its subject. Stream wait: the stream waited for.
  std::uint64_t sequence = 0;
  /// A hash of the agreement keys of the group's earlier collectives, which outlives their records. Span: its amount.
  std::uint64_t history = 0;
  Progress progress;
  Signature signature;       ///< Of a wait, only the timeout that it has of its own.
  std::uint64_t number = 0;  ///< In a mirror: its place among the process's records, from 1. Otherwise zero.
};

static_assert(sizeof(Signature) == 56 && sizeof(Activity) == 128);
static_assert(std::has_unique_object_representations_v<Activity>, "padding would put stray bytes into traces");

}  // namespace ranksan::trace
