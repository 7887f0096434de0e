#include "harness/supervisor/inspector.hpp"

#include <elfutils/libdwfl.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "harness/supervisor/command.hpp"
#include "harness/supervisor/installation.hpp"
#include "harness/supervisor/processes.hpp"

namespace ranksan::supervisor {
namespace {

using namespace std::chrono_literals;
using Threads = std::map<pid_t, trace::Thread>;

constexpr std::size_t kMostWorkers = 8, kMostThreads = 64, kDeepest = 96;
constexpr const char* kPtraceHelp = "allow ptrace (in a container, --cap-add SYS_PTRACE) to see them";

int add_native_frame(Dwfl_Frame* frame, void* stack) {
  auto& frames = *static_cast<trace::Stack*>(stack);
  Dwarf_Addr address = 0, bias = 0;
  bool innermost = false;
  if (!dwfl_frame_pc(frame, &address, &innermost)) return DWARF_CB_ABORT;
  address -= innermost ? 0 : 1;
  Dwfl_Module* module = dwfl_addrmodule(dwfl_thread_dwfl(dwfl_frame_thread(frame)), address);
  if (module != nullptr && dwfl_module_getelf(module, &bias) != nullptr) {
    frames.push_back({.module = dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr),
                      .offset = address - bias});
  }
  return frames.size() < kDeepest ? DWARF_CB_OK : DWARF_CB_ABORT;
}

/// Returns what went wrong, if anything.
std::string add_native_stacks(pid_t pid, Threads& threads) {
  static const Dwfl_Callbacks kCallbacks{.find_elf = dwfl_linux_proc_find_elf, .find_debuginfo = no_debug_file};
  const std::unique_ptr<Dwfl, decltype(&dwfl_end)> session(dwfl_begin(&kCallbacks), dwfl_end);
  std::string failure;
  const bool attached = dwfl_linux_proc_report(session.get(), pid) == 0 &&
                        dwfl_report_end(session.get(), nullptr, nullptr) == 0 &&
                        dwfl_linux_proc_attach(session.get(), pid, false) == 0;
  for (auto& [tid, thread] : threads) {
    // ptrace would wait for as long as the thread stays in the kernel.
    if (const auto status = status_of(tid); !status || status->state == 'D') continue;
    if (attached) dwfl_getthread_frames(session.get(), tid, add_native_frame, &thread.native);
    if (tid == pid && thread.native.empty()) failure = fmt::format("native stacks are missing: {}", kPtraceHelp);
  }
  return failure;
}

std::string add_python_stacks(pid_t pid, Threads& threads) {
  Command spy{{"py-spy", "dump", "--json", "--pid", std::to_string(pid)}};
  spy.environment.prepend("PATH", own_python().parent_path());
  try {
    const Finished dump = run(spy, 10s);
    if (dump.status != 0) {
      return fmt::format("Python stacks are missing ({}): {}", dump.errors.substr(0, dump.errors.find('\n')),
                         kPtraceHelp);
    }
    for (const auto& entry : nlohmann::json::parse(dump.output)) {
      const auto thread = threads.find(entry["os_thread_id"].is_number() ? entry["os_thread_id"].get<pid_t>() : pid);
      if (thread == threads.end()) continue;
      if (entry["thread_name"].is_string()) thread->second.name = entry["thread_name"];
      for (const auto& frame : entry["frames"]) {
        const std::string file = frame["filename"];
        if (file.find("/ranksan_probe/") == std::string::npos)
          thread->second.python.push_back({file, frame["line"], frame["name"]});
      }
    }
    return "";
  } catch (const std::exception& error) {
    return fmt::format("Python stacks are missing ({}): pip install py-spy", error.what());
  }
}

Threads threads_of(pid_t pid) {
  Threads threads;
  std::error_code gone;
  for (const auto& entry : std::filesystem::directory_iterator(fmt::format("/proc/{}/task", pid), gone)) {
    const pid_t tid = std::stoi(entry.path().filename());
    if (const auto status = status_of(tid); status && threads.size() < kMostThreads)
      threads[tid] = {pid, tid, status->name};
  }
  return threads;
}

// A rank may have started other ranks, as Lightning's first does.
std::vector<pid_t> with_workers(pid_t pid, const trace::Job& job) {
  std::vector<pid_t> pids = descendants_of(pid);
  for (const trace::Process& process : job.processes) {
    if (!process.join || process.start.pid == pid || std::erase(pids, process.start.pid) == 0) continue;
    for (const pid_t theirs : descendants_of(process.start.pid)) std::erase(pids, theirs);
  }
  pids.insert(pids.begin(), pid);
  return pids;
}

}  // namespace

Inspector::Usage Inspector::usage_of(pid_t pid, const trace::Job& job) {
  Usage usage{trace::now()};
  for (const pid_t each : with_workers(pid, job)) {
    usage.cpu_seconds += status_of(each).value_or(ProcessStatus()).cpu_seconds;
    usage.io_bytes += static_cast<double>(io_bytes_of(each));
  }
  return usage;
}

void Inspector::begin_measuring(pid_t pid, const trace::Job& job) {
  if (!baselines_.contains(pid)) baselines_[pid] = usage_of(pid, job);
}

trace::Inspection Inspector::inspect(pid_t pid, const trace::Job& job, Resolver& resolver) {
  begin_measuring(pid, job);
  // The kernel counts CPU time in ticks, so a shorter span would say nothing.
  std::this_thread::sleep_for(std::chrono::nanoseconds(baselines_[pid].time + trace::kSecond / 4 - trace::now()));
  const Usage after = usage_of(pid, job), before = std::exchange(baselines_[pid], after);
  const double seconds = static_cast<double>(after.time - before.time) / trace::kSecond;
  trace::Inspection inspection{pid, after.time, (after.cpu_seconds - before.cpu_seconds) / seconds,
                               (after.io_bytes - before.io_bytes) / seconds};

  auto pids = with_workers(pid, job);
  pids.resize(std::min(pids.size(), kMostWorkers + 1));
  for (const pid_t each : pids) {
    // A tracer could wake it.
    if (status_of(each).value_or(ProcessStatus()).state == 'T') {
      inspection.stopped = inspection.stopped || each == pid;
      continue;
    }
    Threads threads = threads_of(each);
    std::error_code gone;
    const bool is_python = std::filesystem::read_symlink(fmt::format("/proc/{}/exe", each), gone)
                               .filename()
                               .string()
                               .starts_with("python");
    for (const std::string& failure :
         {is_python ? add_python_stacks(each, threads) : "", add_native_stacks(each, threads)}) {
      if (!failure.empty() && each == pid) inspection.missing.push_back(failure);
    }
    for (auto& [tid, thread] : threads) {
      thread.python = resolver.resolve(job, thread.python);
      thread.native = resolver.resolve(job, thread.native);
      inspection.threads.push_back(std::move(thread));
    }
  }
  return inspection;
}

}  // namespace ranksan::supervisor
