#include "harness/trace/read/reader.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "harness/os/descriptor.hpp"
#include "harness/trace/format/hash.hpp"
#include "harness/trace/format/layout.hpp"
#include "harness/trace/read/clocks.hpp"
#include "harness/trace/read/mirror.hpp"
#include "harness/trace/read/shared_reading.hpp"
#include "harness/trace/read/trace_file.hpp"

namespace ranksan::trace {
namespace {

template <std::size_t Size>
std::string text_of(const std::array<char, Size>& field) {
  return {field.data(), strnlen(field.data(), Size)};
}

std::string signal_name(int number) {
  const char* abbreviation = sigabbrev_np(number);
  return abbreviation != nullptr ? std::string("SIG") + abbreviation : "signal " + std::to_string(number);
}

Nanos time_of(const Fact& fact) {
  if (const auto* detail = std::get_if<Detail>(&fact)) return detail->time_field() ? *detail->time_field() : 0;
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
  if (const auto* expiry = std::get_if<Expiry>(&fact)) return expiry->pid;
  return std::nullopt;
}

}  // namespace

Reader::Reader(std::filesystem::path folder, bool with_supervisor)
    : Reader(std::move(folder), std::make_shared<Job>()) {
  with_supervisor_ = with_supervisor;
}

Reader::Reader(std::filesystem::path folder, std::shared_ptr<Job> job)
    : folder_(std::move(folder)), job_(std::move(job)), node_(job_->nodes.size()) {
  job_->nodes.emplace_back();
  if (!job_->reading) job_->reading = std::make_shared<SharedReading>();
}

bool Reader::update() {
  largest_read_ = 0;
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
  // A process that has gone writes nothing more, and yet that is news.
  for (const auto& [path, cursor] : cursors_) {
    if (cursor.process != nullptr) job_->reading->bound(*job_, *cursor.process, path, cursor.activities);
  }
  job_->reading->recall(*job_);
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
    if (!cursor.opened && !is_reserved_name(path))
      job_->add(nullptr, Gap{path.filename().string() + " is empty or is not a trace"});
    if (!cursor.gap.empty()) job_->add(nullptr, Gap{cursor.gap});
  }
}

std::uint64_t Reader::extent() const {
  std::uint64_t sum = 0;
  for (const auto& [path, cursor] : cursors_) sum += cursor.activities + cursor.fact_bytes;
  return sum;
}

bool Reader::update(const std::filesystem::path& path, Cursor& cursor) {
  TraceFile file(path);
  const Header& header = file.header();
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
    if (!file.has_sound_header() || header.fact_bytes < cursor.fact_bytes || header.activities < cursor.activities) {
      throw std::runtime_error("its header is damaged or gone");
    }
    if (header.failure[0] != '\0') job_->add(nullptr, Gap{"recording stopped early: " + text_of(header.failure)});
    if (header.activities != cursor.activities || header.fact_bytes != cursor.fact_bytes) file.reopen();
    // These are read first, so that a process's end is not taken in without what came before it.
    const auto latest =
        file.activities(cursor.activities, header.activities, job_->reading->ring_buffer, follows_mirror_);
    read_facts(file, cursor);
    if (cursor.process != nullptr) {
      take_activities(latest, header.activities, cursor);
      read_signal(file, cursor);
    }
    cursor.gap.clear();
  } catch (const std::exception& error) {
    cursor.gap = "cannot read all of " + path.filename().string() + ": " + error.what();
    cursor.damaged = !follows_mirror_;
    if (cursor.damaged) job_->add(nullptr, Gap{cursor.gap});
  }
  if (cursor.process != nullptr) job_->reading->bound(*job_, *cursor.process, path, cursor.activities);
  return cursor.damaged || cursor.activities != before.activities || cursor.fact_bytes != before.fact_bytes ||
         cursor.signalled != before.signalled;
}

void Reader::read_facts(const TraceFile& file, Cursor& cursor) {
  SharedReading& shared = *job_->reading;
  auto bytes = file.facts(cursor.fact_bytes, shared.fact_buffer);
  const auto require = [&](std::uint64_t size) {
    if (size > file.header().fact_bytes - cursor.fact_bytes) throw std::runtime_error("a fact runs past its end");
    if (size > bytes.size()) throw std::runtime_error("it is cut short");
  };
  while (cursor.fact_bytes < file.header().fact_bytes) {
    FactHeader prefix;
    require(sizeof prefix);
    std::memcpy(&prefix, bytes.data(), sizeof prefix);
    const std::uint64_t size = sizeof prefix + prefix.size;
    require(size);
    auto fact = shared.decode_unless_known(prefix.type, bytes.subspan(sizeof prefix, prefix.size));
    bytes = bytes.subspan(size);
    cursor.fact_bytes += size;

    if (!fact) continue;
    if (!is_sound_time(time_of(*fact))) throw std::runtime_error("a fact is damaged");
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

void Reader::take_activities(std::span<Activity> latest, std::uint64_t end, Cursor& cursor) {
  Process& process = *cursor.process;
  if (latest.size() < end - cursor.activities) {
    // What was open may have ended in the part that is lost, and must not look like a hang.
    process.dropped = true;
    process.collectives.clear();
    process.spans.clear();
    // A saved ring has its latest records by design, and whoever followed it live has noted what they missed.
    if (follows_mirror_ || !with_supervisor_) {
      const std::string who = process.join ? "rank " + std::to_string(process.join->rank) : "a process";
      const Gap gap{who + " recorded faster than its trace was read, so some of its collectives were not checked",
                    /*partial=*/true};
      const std::size_t known = job_->gaps.size();
      job_->add(nullptr, gap);
      if (job_->gaps.size() > known) overruns_.push_back(gap);
    }
  }
  largest_read_ = std::max<std::uint64_t>(largest_read_, end - cursor.activities);
  job_->reading->add(*job_, process, latest);
  node().time = std::max(node().time, process.last_active);
  cursor.activities = end;
}

void Reader::read_signal(const TraceFile& file, Cursor& cursor) {
  if (cursor.signalled || file.header().signal.time == 0) return;
  if (!is_sound_time(file.header().signal.time)) throw std::runtime_error("its header is damaged or gone");
  cursor.signalled = true;
  // The time is written last but read first, so the frames are whole.
  const FatalSignal& signal = file.header().signal;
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
  const os::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, kMagic.size()> found{};
  return pread(file.get(), found.data(), found.size(), 0) == sizeof found && found == kMagic;
}

}  // namespace ranksan::trace
