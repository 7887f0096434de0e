#include "harness/supervisor/processes.hpp"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>
#include <thread>

namespace ranksan::supervisor {
namespace {

using namespace std::chrono_literals;

std::filesystem::path proc(pid_t pid) { return "/proc/" + std::to_string(pid); }

std::vector<pid_t> descendants(pid_t root, const std::vector<pid_t>& spared) {
  std::multimap<pid_t, pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const pid_t pid = std::atoi(entry.path().filename().c_str());
    if (const auto status = pid > 0 ? status_of(pid) : std::nullopt) children.emplace(status->parent, pid);
  }
  std::vector<pid_t> found = {root};
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (auto [child, end] = children.equal_range(found[next]); child != end; ++child) {
      if (std::ranges::find(spared, child->second) == spared.end()) found.push_back(child->second);
    }
  }
  found.erase(found.begin());
  return found;
}

bool uses_pytorch(pid_t pid) { return read_file(proc(pid) / "maps").find("/libtorch_cpu.so") != std::string::npos; }

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(content).str();
}

std::optional<ProcessStatus> status_of(pid_t pid) {
  const std::string line = read_file(proc(pid) / "stat");
  // The name may hold spaces and parentheses.
  const auto open = line.find('('), close = line.rfind(')');
  if (close == std::string::npos) return std::nullopt;
  std::istringstream rest(line.substr(close + 1));
  const std::vector<std::string> fields{std::istream_iterator<std::string>(rest), {}};
  constexpr std::size_t kFirst = 3, kParent = 4, kUserTime = 14, kSystemTime = 15, kExitCode = 52;  // As in proc(5).
  if (fields.size() <= kExitCode - kFirst) return std::nullopt;
  const auto number = [&](std::size_t field) { return std::stoll(fields[field - kFirst]); };
  return ProcessStatus{
      line.substr(open + 1, close - open - 1), fields[0][0], static_cast<pid_t>(number(kParent)),
      static_cast<double>(number(kUserTime) + number(kSystemTime)) / static_cast<double>(sysconf(_SC_CLK_TCK)),
      static_cast<int>(number(kExitCode))};
}

std::uint64_t io_bytes_of(pid_t pid) {
  std::ifstream file(proc(pid) / "io");
  std::string label;
  std::uint64_t read = 0, written = 0;
  file >> label >> read >> label >> written;
  return read + written;
}

trace::Descriptor watch_process(pid_t pid) {
  return trace::Descriptor(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
}

std::vector<pid_t> descendants_of(pid_t pid) { return descendants(pid, {}); }

void end_descendants(const std::vector<pid_t>& spared) {
  // Frozen first, so that no rank or launcher buries the finding under errors about the others' deaths.
  const auto job = descendants(getpid(), spared);
  for (const pid_t pid : job) kill(pid, SIGSTOP);
  // A script around the job gets the chance to clean up.
  for (const pid_t pid : job) kill(pid, uses_pytorch(pid) ? SIGKILL : SIGTERM);
  for (const pid_t pid : job) kill(pid, SIGCONT);

  const auto began = std::chrono::steady_clock::now();
  // A process in an uninterruptible system call cannot be killed, and must not hold up the report.
  for (auto left = job; !left.empty() && std::chrono::steady_clock::now() - began < 30s;
       left = descendants(getpid(), spared)) {
    std::this_thread::sleep_for(10ms);
    for (const pid_t pid : left) {
      if (waitpid(pid, nullptr, WNOHANG) != pid && std::chrono::steady_clock::now() - began > 2s) kill(pid, SIGKILL);
    }
  }
}

}  // namespace ranksan::supervisor
