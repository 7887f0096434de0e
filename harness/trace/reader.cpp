#include "harness/trace/reader.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "harness/trace/clocks.hpp"
#include "harness/trace/codec.hpp"
#include "harness/trace/descriptor.hpp"
#include "harness/trace/hash.hpp"
#include "harness/trace/layout.hpp"

namespace ranksan::trace {
namespace {

constexpr std::uint32_t kLargestRing = 1 << 20;

template <std::size_t Size>
std::string text_of(const std::array<char, Size>& field) {
  return {field.data(), strnlen(field.data(), Size)};
}

std::string signal_name(int number) {
  const char* abbreviation = sigabbrev_np(number);
  return abbreviation != nullptr ? std::string("SIG") + abbreviation : "signal " + std::to_string(number);
}

Nanos time_of(const Fact& fact) {
  return std::visit(
      [](const auto& value) -> Nanos {
        if constexpr (requires { value.time; }) return value.time;
        return 0;
      },
      fact);
}

std::optional<int> observed_pid(const Fact& fact) {
  if (const auto* gone = std::get_if<Gone>(&fact)) return gone->pid;
  if (const auto* inspection = std::get_if<Inspection>(&fact)) return inspection->pid;
  if (const auto* memory = std::get_if<GpuMemory>(&fact)) return memory->pid;
  return std::nullopt;
}

}  // namespace

class Reader::File {
 public:
  explicit File(const std::filesystem::path& path) {
    reopen(path);
    if (!try_read(&header, sizeof header, 0)) header.magic = {};
  }

  /// NFS checks its cache only as a file is opened. After this, all that the header counts can be read.
  void reopen(const std::filesystem::path& path) {
    file_ = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  }

  void read(void* into, std::uint64_t size, std::uint64_t offset) const {
    if (!try_read(into, size, offset)) throw std::runtime_error("it is cut short");
  }

  Header header;

 private:
  bool try_read(void* into, std::uint64_t size, std::uint64_t offset) const {
    return pread(file_.get(), into, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size);
  }

  Descriptor file_;
};

Reader::Reader(std::filesystem::path folder, bool with_supervisor)
    : Reader(std::move(folder), std::make_shared<Job>()) {
  with_supervisor_ = with_supervisor;
}

Reader::Reader(std::filesystem::path folder, std::shared_ptr<Job> job)
    : folder_(std::move(folder)), job_(std::move(job)), node_(job_->nodes.size()) {
  job_->nodes.emplace_back();
}

bool Reader::update() {
  std::error_code unlisted;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, unlisted)) {
    const bool wanted = with_supervisor_ || entry.path().filename() != kSupervisorTrace;
    if (wanted && has_trace_name(entry.path())) cursors_.try_emplace(entry.path());
  }
  if (unlisted) job_->add(nullptr, Gap{"cannot list " + folder_.string() + ": " + unlisted.message()});

  // The supervisor's trace comes first, since its End says how much of the others counts.
  bool changed = false;
  for (const bool supervisor : {true, false}) {
    for (auto& [path, cursor] : cursors_) {
      if ((path.filename() == kSupervisorTrace) == supervisor && !cursor.damaged) changed |= update(path, cursor);
    }
  }
  file_observations();
  node().time = node().end ? node().end->time : node().time;
  job_->time = node().end ? node().time : std::max(job_->time, node().time);
  return changed;
}

// A pid can be used again, so each goes to the latest process that had it then.
void Reader::file_observations() {
  if (observations_.empty()) return;
  std::map<std::pair<int, Nanos>, Process*> by_pid;
  for (const auto& [path, cursor] : cursors_) {
    if (cursor.process != nullptr) by_pid[{cursor.process->start.pid, cursor.process->start.time}] = cursor.process;
  }
  std::erase_if(observations_, [&](const Fact& observation) {
    Fact fact = observation;
    shift(fact, node().clock);
    const int pid = *observed_pid(fact);
    const auto later = by_pid.upper_bound({pid, time_of(fact)});
    if (later == by_pid.begin() || std::prev(later)->first.first != pid) return false;
    job_->add(std::prev(later)->second, std::move(fact));
    return true;
  });
}

void Reader::finish() {
  for (const auto& [path, cursor] : cursors_) {
    if (!cursor.opened) job_->add(nullptr, Gap{path.filename().string() + " is empty or is not a trace"});
  }
}

bool Reader::update(const std::filesystem::path& path, Cursor& cursor) {
  File file(path);
  const Header& header = file.header;
  if (header.magic != kMagic && !cursor.opened) return false;
  if (header.magic == kMagic && header.version > kFormatVersion) {
    throw std::runtime_error(path.string() + " has trace format " + std::to_string(header.version) +
                             ", and this RankSan reads up to " + std::to_string(kFormatVersion) + ": upgrade it");
  }
  if (!cursor.opened && path.filename() != kSupervisorTrace) {
    cursor.process = &job_->processes.emplace_back();
    cursor.process->node = node_;
  }
  cursor.opened = true;

  const Cursor before = cursor;
  try {
    if (header.magic != kMagic || header.ring_capacity == 0 || header.ring_capacity > kLargestRing ||
        header.fact_bytes > kMostFactBytes || header.fact_bytes < cursor.fact_bytes ||
        header.activities < cursor.activities) {
      throw std::runtime_error("its header is damaged or gone");
    }
    if (header.failure[0] != '\0') job_->add(nullptr, Gap{"recording stopped early: " + text_of(header.failure)});
    if (header.activities != cursor.activities || header.fact_bytes != cursor.fact_bytes) file.reopen(path);
    read_facts(file, cursor);
    if (cursor.process != nullptr) {
      read_activities(file, cursor);
      read_signal(file, cursor);
    }
  } catch (const std::exception& error) {
    cursor.damaged = true;
    job_->add(nullptr, Gap{"cannot read all of " + path.filename().string() + ": " + error.what()});
  }
  return cursor.damaged || cursor.activities != before.activities || cursor.fact_bytes != before.fact_bytes ||
         cursor.signalled != before.signalled;
}

void Reader::read_facts(const File& file, Cursor& cursor) {
  const std::uint64_t base = facts_offset(file.header.ring_capacity);
  std::vector<std::uint8_t> body;
  while (cursor.fact_bytes < file.header.fact_bytes) {
    FactHeader prefix;
    file.read(&prefix, sizeof prefix, base + cursor.fact_bytes);
    const std::uint64_t end = cursor.fact_bytes + sizeof prefix + prefix.size;
    if (end > file.header.fact_bytes) throw std::runtime_error("a fact runs past its end");
    body.resize(prefix.size);
    file.read(body.data(), body.size(), base + cursor.fact_bytes + sizeof prefix);
    cursor.fact_bytes = end;

    auto fact = decode(prefix.type, body);
    if (!fact) continue;
    const Nanos time = shifted(time_of(*fact), node().clock);
    if (is_after_end(time)) continue;
    node().time = std::max(node().time, time);
    if (observed_pid(*fact)) {
      observations_.push_back(std::move(*fact));
    } else {
      shift(*fact, node().clock);
      job_->add(cursor.process, std::move(*fact), node_);
    }
  }
}

void Reader::read_activities(const File& file, Cursor& cursor) {
  const std::uint64_t capacity = file.header.ring_capacity;
  const std::uint64_t end = file.header.activities;
  const std::uint64_t begin = std::max(cursor.activities, end - std::min(end, capacity));
  if (begin == end) return;

  std::vector<Activity> activities(end - begin);
  const std::uint64_t until_wrap = std::min(end - begin, capacity - begin % capacity);
  file.read(activities.data(), until_wrap * sizeof(Activity), kRingOffset + begin % capacity * sizeof(Activity));
  file.read(activities.data() + until_wrap, (end - begin - until_wrap) * sizeof(Activity), kRingOffset);

  // The writer may have lapped the oldest of them meanwhile, and may be halfway through one more.
  std::uint64_t written = 0;
  file.read(&written, sizeof written, offsetof(Header, activities));
  std::uint64_t first_whole = std::max(begin, written + 1 - std::min(written + 1, capacity));
  // A mirror writes many at once, before it counts them, so it numbers each.
  for (std::uint64_t index = first_whole; index < end; ++index) {
    const std::uint64_t number = activities[index - begin].number;
    if (number != 0 && number != index + 1) first_whole = index + 1;
  }
  Process& process = *cursor.process;
  if (first_whole > cursor.activities) {
    // What was open may have ended in the part that is lost, and must not look like a hang.
    process.dropped = true;
    process.collectives.clear();
    process.spans.clear();
  }
  for (std::uint64_t index = first_whole; index < end; ++index) {
    Activity& activity = activities[index - begin];
    shift(activity, node().clock);
    if (!is_after_end(activity.time)) process.add(activity);
  }
  node().time = std::max(node().time, process.last_active);
  cursor.activities = end;
}

void Reader::read_signal(const File& file, Cursor& cursor) {
  if (cursor.signalled || file.header.signal.time == 0) return;
  cursor.signalled = true;
  // The time is written last but read first, so the frames are whole.
  const FatalSignal& signal = file.header.signal;
  const Nanos time = shifted(signal.time, node().clock);
  if (is_after_end(time)) return;

  Site site{.id = hash_bytes(signal.frames.data(), sizeof signal.frames)};
  for (std::size_t i = 0; i < std::min<std::size_t>(signal.depth, signal.frames.size()); ++i) {
    const FixedFrame& fixed = signal.frames[i];
    Frame frame{.line = fixed.line, .function = text_of(fixed.function), .offset = fixed.offset};
    (fixed.line == 0 ? frame.module : frame.file) = text_of(fixed.file);
    site.frames.push_back(std::move(frame));
  }
  job_->add(cursor.process, Exit{Exit::kSignal, signal_name(signal.number), site.id, time, cursor.process->progress});
  job_->add(cursor.process, std::move(site));
}

bool has_trace_name(const std::filesystem::path& path) {
  const bool numbered = path.stem().string().find_first_not_of("0123456789-") == std::string::npos;
  return path.filename() == kSupervisorTrace || (path.extension() == kExtension && numbered);
}

bool is_trace(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, kMagic.size()> found{};
  return pread(file.get(), found.data(), found.size(), 0) == sizeof found && found == kMagic;
}

}  // namespace ranksan::trace
