#include "harness/trace/write/writer.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <system_error>

#include "harness/trace/format/codec.hpp"

namespace ranksan::trace {
namespace {

// Disk blocks are allocated this far ahead: one system call for 1,024 activities, and little waste in a short trace.
constexpr std::uint64_t kChunk = 128 << 10;

// Touching a mapped page that has no disk block raises SIGBUS on a full disk, so blocks come first.
int allocate(int file, std::uint64_t begin, std::uint64_t end) {
  // Growing a file past this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && end > limit.rlim_cur) return EFBIG;
  int error = 0;
  do {
    error = posix_fallocate(file, static_cast<off_t>(begin), static_cast<off_t>(end - begin));
  } while (error == EINTR);
  return error;
}

void publish(std::uint64_t& counter, std::uint64_t value) {
  std::atomic_ref(counter).store(value, std::memory_order_release);
}

struct Limit {
  std::uint64_t bytes;
  std::string_view what;
};

// Each leaves an eighth of the trace, 8 MiB, to the facts that matter more. A larger share would cut a long run's
// evidence short sooner; a smaller one leaves less room for the groups and exits that name a hang or a death.
constexpr std::uint64_t kReservedBytes = kMostFactBytes / 8;
constexpr Limit kTrainingLimit{kMostFactBytes - 2 * kReservedBytes, "samples, replicas and epochs"};
constexpr Limit kStacksLimit{kMostFactBytes - kReservedBytes, "new lines and stacks"};

}  // namespace

Writer::Writer(const std::filesystem::path& path, std::uint32_t ring_capacity)
    : file_(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)),
      mapped_size_(facts_offset(ring_capacity) + kMostFactBytes),
      facts_end_(facts_offset(ring_capacity)) {
  const auto fail = [&](int error) {
    throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
  };
  if (!file_) fail(errno);
  if (const int error = allocate(file_.get(), 0, kRingOffset)) fail(error);
  void* mapping = mmap(nullptr, mapped_size_, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (mapping == MAP_FAILED) fail(errno);
  bytes_ = static_cast<std::byte*>(mapping);
  header().version = kFormatVersion;
  header().ring_capacity = ring_capacity;
  // A reader takes a file without the magic for one that is still being made.
  std::atomic_thread_fence(std::memory_order_release);
  header().magic = kMagic;
}

Writer::~Writer() { munmap(bytes_, mapped_size_); }

bool Writer::reserve(std::uint64_t& reserved_end, std::uint64_t needed_end, std::uint64_t limit) {
  if (stopped()) return false;
  if (needed_end <= reserved_end) return true;
  if (needed_end > limit) {
    stop("the trace reached its limit of 64 MiB of facts");
    return false;
  }
  const std::uint64_t end = std::min(limit, needed_end + kChunk);
  if (const int error = allocate(file_.get(), reserved_end, end)) {
    stop("the trace could not grow: " + std::generic_category().message(error));
    return false;
  }
  reserved_end = end;
  return true;
}

void Writer::write(const Activity& activity) {
  const std::uint64_t count = header().activities;
  const std::uint64_t offset = kRingOffset + count % header().ring_capacity * sizeof activity;
  if (!reserve(ring_end_, offset + sizeof activity, facts_offset(header().ring_capacity))) return;
  std::memcpy(bytes_ + offset, &activity, sizeof activity);
  publish(header().activities, count + 1);
}

void Writer::write(const Fact& fact) {
  const auto body = encode(fact);
  const Allowance allowance = allowance_of(fact);
  if (allowance == Allowance::kEssential) return append(fact, body);
  const auto [bytes, what] = allowance == Allowance::kTraining ? kTrainingLimit : kStacksLimit;
  if (given_up_.contains(allowance)) return;
  if (header().fact_bytes + body.size() <= bytes) return append(fact, body);
  given_up_.insert(allowance);
  const Fact gap = Gap{"a trace neared its limit of 64 MiB, and stopped recording " + std::string(what), true};
  append(gap, encode(gap));
}

void Writer::append(const Fact& fact, const std::vector<std::uint8_t>& body) {
  const FactHeader prefix{type_of(fact), static_cast<std::uint32_t>(body.size())};
  const std::uint64_t offset = facts_offset(header().ring_capacity) + header().fact_bytes;
  if (!reserve(facts_end_, offset + sizeof prefix + body.size(), mapped_size_)) return;
  std::memcpy(bytes_ + offset, &prefix, sizeof prefix);
  std::memcpy(bytes_ + offset + sizeof prefix, body.data(), body.size());
  publish(header().fact_bytes, header().fact_bytes + sizeof prefix + body.size());
}

void Writer::stop(std::string_view reason) {
  if (!stopped()) reason.copy(header().failure.data(), header().failure.size() - 1);
}

ExpiryRequest Writer::request() const {
  auto& shared = *reinterpret_cast<ExpiryRequest*>(bytes_ + kRequestOffset);
  const std::uint64_t round = std::atomic_ref(shared.round).load(std::memory_order_acquire);
  ExpiryRequest request = shared;
  request.diagnosis.back() = '\0';
  request.round = round;
  return request;
}

std::optional<Activity> Writer::pending(std::uint64_t collective) const {
  const auto* ring = reinterpret_cast<const Activity*>(bytes_ + kRingOffset);
  const std::uint64_t count = header().activities, capacity = header().ring_capacity;
  using enum ActivityType;
  bool returned = false;
  for (std::uint64_t back = 1; back <= std::min(count, capacity); ++back) {
    Activity activity = ring[(count - back) % capacity];
    if (activity.id != collective) continue;
    returned = returned || activity.type == kReturned;
    if (activity.type == kIssued) {
      if (returned) activity.type = kReturned;
      return activity;
    }
    if (activity.type == kCompleted || activity.type == kFailed || activity.type == kGaveUp) break;
  }
  return std::nullopt;
}

std::string trace_name(const Start& start) {
  return std::to_string(start.pid) + "-" + std::to_string(start.time) + std::string(kExtension);
}

void send_request(const std::filesystem::path& trace, const ExpiryRequest& request) {
  constexpr std::size_t kBody = offsetof(ExpiryRequest, round);
  const os::Descriptor file(open(trace.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file || pwrite(file.get(), &request, kBody, kRequestOffset) != kBody ||
      pwrite(file.get(), &request.round, sizeof request.round, kRequestOffset + kBody) != sizeof request.round) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + trace.string());
  }
}

}  // namespace ranksan::trace
