#include "harness/supervisor/local/observer.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <ranges>
#include <sstream>

#include "harness/os/processes.hpp"

namespace ranksan::supervisor {
namespace {

bool is_descendant(pid_t pid) { return std::ranges::count(os::descendants_of(getpid()), pid) > 0; }

}  // namespace

Observer::Observer(const std::filesystem::path& trace_folder, os::Descriptor notes)
    : traces_(trace_folder), reader_(trace_folder, /*with_supervisor=*/false), notes_(std::move(notes)) {
  try {
    writer_.emplace(trace_folder / trace::kSupervisorTrace, /*ring_capacity=*/1);
  } catch (const std::system_error& error) {
    add(trace::Gap{error.what()});
  }
}

os::Descriptor Observer::make_notes() { return os::Descriptor(memfd_create("ranksan-notes", MFD_CLOEXEC)); }

std::filesystem::path Observer::path_of(int notes) { return fmt::format("/proc/{}/fd/{}", getpid(), notes); }

void Observer::add(trace::Fact fact) {
  if (writer_) writer_->write(fact);
  job()->add(nullptr, std::move(fact));
}

trace::Process* Observer::latest_with(pid_t pid) const {
  auto& processes = job()->processes;
  const auto latest = std::find_if(processes.rbegin(), processes.rend(),
                                   [&](const trace::Process& process) { return process.start.pid == pid; });
  return latest != processes.rend() ? &*latest : nullptr;
}

// An earlier one is of another process that had its pid.
std::optional<trace::Gone> Observer::reaping_of(const trace::Process& process) const {
  const auto found = reaped_.find(process.start.pid);
  if (found == reaped_.end() || found->second.time <= process.start.time) return std::nullopt;
  return found->second;
}

void Observer::add(pid_t pid, trace::Fact fact) {
  if (writer_) writer_->write(fact);
  if (trace::Process* process = latest_with(pid)) job()->add(process, std::move(fact));
}

std::optional<std::string> Observer::shielded(const std::function<void()>& work) try {
  work();
  return std::nullopt;
} catch (const std::exception& error) {
  if (std::exchange(has_failed_, true)) return std::nullopt;
  const std::string reason = fmt::format("RankSan failed, and left the job to run: {}", error.what());
  add(trace::Gap{reason});
  return reason;
}

void Observer::add_gone(trace::Gone gone) {
  gone.dismissed = std::ranges::any_of(signalled_, [&](const auto& entry) {
    const auto& [pid, signal] = entry.first;
    const bool died_of_it = gone.wait_status < 0 || WTERMSIG(gone.wait_status) == signal;
    return pid == gone.pid && died_of_it && latest_with(entry.second) != nullptr;
  });
  add(gone.pid, gone);
}

// A parent tells of a death just after it has taken the status, which may be after the death was seen from here.
void Observer::take_killed(const trace::Gone& gone) {
  reaped_[gone.pid] = gone;
  const trace::Process* process = latest_with(gone.pid);
  if (process != nullptr && process->gone && process->gone->wait_status < 0)
    add_gone({gone.pid, std::min(gone.time, process->gone->time), gone.wait_status});
}

bool Observer::update() {
  // Taken first, so that no rank seems to have been silent for longer than it was.
  const trace::Nanos time = trace::now();
  const bool changed = reader_.update() || changed_;
  changed_ = false;
  trace::Job& current = *job();
  for (trace::Gap& overrun : reader_.take_overruns()) add(std::move(overrun));
  if (!current.end) {
    for (trace::Fact& fact : idle_watch_.look(std::max(current.time, time), changed, living_ranks()))
      add(std::move(fact));
    current.time = std::max(current.time, time);
  }
  read_notes();
  for (; processes_seen_ < current.processes.size(); ++processes_seen_) {
    const trace::Process& process = current.processes[processes_seen_];
    const pid_t pid = process.start.pid;
    if (pid == 0 && !current.end && current.gaps.empty()) break;  // Its first fact is still being written.
    if (pid != 0 && process.start.host != current.launch.host && !reaped_.contains(pid) && !is_descendant(pid)) {
      // Its pid means nothing here, and its memory map may show nothing.
      if (current.gaps.empty()) {
        add(trace::Gap{"the job has ranks on another machine, " + process.start.host +
                       ": put `ranksan run` on each machine, inside srun or ssh"});
      }
    } else if (process.gone) {
      continue;  // It went on in another trace.
    } else if (const auto gone = reaping_of(process)) {
      add_gone(*gone);
    } else if (os::Descriptor handle = os::watch_process(pid)) {
      living_[pid] = std::move(handle);
    } else if (!os::status_of(pid)) {
      add_gone({pid, current.time});
    }
  }
  if (current.resolved_sites.size() < current.sites.size()) {
    for (trace::ResolvedSite& site : resolver_.resolve_new_sites(current)) add(std::move(site));
  }
  return changed;
}

void Observer::finish() {
  update();
  reader_.finish();
}

void Observer::force_timeouts(const ForcedTimeouts& timeouts) {
  const bool is_new = timeouts.round > std::exchange(round_, std::max(round_, timeouts.round));
  const trace::Nanos time = trace::now();
  for (const ForcedTimeouts::Rank& rank : timeouts.ranks) {
    const trace::Process* process = living(rank.pid);
    if (process == nullptr || job()->end) continue;
    if (rank.collective == 0) {
      kill(rank.pid, SIGKILL);
    } else if (is_new) {
      // Recorded first, so that all which follows from it comes later.
      add(rank.pid,
          trace::Expiry{rank.pid, time, timeouts.round, rank.collective, rank.delay, timeouts.kind, timeouts.message});
      trace::ExpiryRequest request{rank.collective, time + rank.delay, {}, static_cast<std::uint64_t>(timeouts.round)};
      fmt::format_to_n(request.diagnosis.data(), request.diagnosis.size() - 1, "{}: {}", timeouts.kind,
                       timeouts.message);
      trace::send_request(traces_ / trace::trace_name(process->start), request);
    }
  }
}

void Observer::read_notes() {
  std::array<char, 8192> buffer;
  for (ssize_t size = 0; (size = pread(notes_.get(), buffer.data(), buffer.size(), notes_read_)) > 0;) {
    std::string_view line(buffer.data(), size);
    line = line.substr(0, line.find('\n'));
    notes_read_ += std::min<off_t>(std::ssize(line) + 1, size);
    const auto label = line.find(": ");
    if (label == std::string_view::npos) continue;
    const std::string text(line.substr(label + 2));
    const auto is_new = [&](const std::vector<std::string>& known) {
      return std::ranges::none_of(known, [&](const std::string& it) { return it.ends_with(text); });
    };
    if (line.starts_with("unsupported: ") && is_new(job()->gaps)) add(trace::Unsupported{text});
    if (line.starts_with("gap: ") && is_new(job()->gaps)) add(trace::Gap{text});
    if (line.starts_with("notice: ") && is_new(job()->notices)) add(trace::Notice{text});
    std::istringstream numbers(text);
    if (trace::Gone gone; line.starts_with("killed: ") && numbers >> gone.pid >> gone.wait_status >> gone.time)
      take_killed(gone);
    if (int pid = 0, signal = 0, failed = 0; line.starts_with("signalled: ") && numbers >> pid >> signal >> failed)
      signalled_.try_emplace({pid, signal}, failed);
  }
}

void Observer::note_ended(const std::map<pid_t, int>& reaped) {
  const trace::Nanos time = trace::now();
  for (const auto& [pid, status] : reaped) reaped_[pid] = {pid, time, status};
  std::vector<trace::Gone> ended;
  std::erase_if(living_, [&](const auto& entry) {
    const auto& [pid, handle] = entry;
    pollfd event{handle.get(), POLLIN, 0};
    if (poll(&event, 1, 0) <= 0) return false;
    // Until its parent reaps it, a process's status can be read from outside.
    const auto zombie = os::status_of(pid);
    ended.push_back({pid, time, zombie ? zombie->wait_status : -1});
    return true;
  });
  if (ended.empty()) return;
  // The rank whose death led to these may have come and gone since the last update.
  changed_ = reader_.update() || changed_;
  read_notes();
  for (const trace::Gone& gone : ended) add_gone(reaping_of(*latest_with(gone.pid)).value_or(gone));
}

std::vector<int> Observer::descriptors() const {
  std::vector<int> numbers;
  for (const auto& [pid, handle] : living_) numbers.push_back(handle.get());
  return numbers;
}

std::vector<pid_t> Observer::living_ranks() const {
  std::vector<pid_t> pids;
  for (const trace::Process& process : job()->processes) {
    if (process.join && living_.contains(process.start.pid)) pids.push_back(process.start.pid);
  }
  return pids;
}

void Observer::look(const std::vector<const trace::Process*>& ranks, bool inspect) {
  const auto pids = ranks | std::views::transform([](const trace::Process* it) { return it->start.pid; });
  look(std::vector<int>(pids.begin(), pids.end()), inspect);
}

void Observer::look(const std::vector<int>& pids, bool inspect) {
  if (pids.empty()) inspector_.stop_measuring();
  // Another node names them, and only the job's own processes are looked into.
  auto ranks = pids | std::views::filter([&](int pid) {
                 return std::ranges::any_of(job()->processes,
                                            [&](const trace::Process& it) { return it.start.pid == pid && !it.gone; });
               });
  for (const int pid : ranks) inspector_.begin_measuring(pid, *job());
  if (!inspect) return;
  for (const int pid : ranks) add(pid, inspector_.inspect(pid, *job(), resolver_));
  update();
}

}  // namespace ranksan::supervisor
