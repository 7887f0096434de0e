#include "harness/probe/files/opens.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "harness/os/disks.hpp"
#include "harness/probe/files/order.hpp"
#include "harness/probe/preload/file_listener.hpp"
#include "harness/probe/runtime/call_site.hpp"
#include "harness/probe/training/steps.hpp"
#include "harness/trace/format/hash.hpp"
#include "harness/trace/secrets/secrets.hpp"

namespace ranksan::probe::files {
namespace {

namespace fs = std::filesystem;

// A line that races does so from its first files on. These keep a job with millions of files to 500 kB of its trace.
constexpr int kMostOfLine = 64;
constexpr std::size_t kMostLines = 256;
constexpr int kMostOpens = 1024;
// A file that is older than the job matters only if a rank is about to overwrite it, as a configuration or a checkpoint
// that is read at the start. Later reads are of the dataset.
constexpr int kMostReadsOfOldFiles = 1024;
const std::time_t kOld = std::time(nullptr) - 60;

/// Each has those limits to itself, so that what a job reads as it starts leaves room for its checkpoints.
enum Use { kWrite, kReadOfNewFile, kOtherRead, kUses };

struct OpensState {
  struct Line {
    int opens = 0;
    std::uint32_t last_id = 0;
    std::uint64_t last_read = 0;  ///< A hash of the path and the count of collectives.
  };
  struct Count {
    std::size_t lines = 0;
    int opens = 0;
  };
  std::mutex mutex;
  std::unordered_map<LocalSite, Line> lines;
  std::array<Count, kUses> counts;
  std::uint32_t last_id = 0;
  bool announced = false;
  std::vector<trace::Detail> unrecorded;
  std::atomic<int> reads_of_old_files = 0;
};

/// Files that are open for writing, by descriptor: the descriptor and the open's id, or zero.
std::array<std::atomic<std::uint64_t>, 64> writing;
std::atomic<pid_t> writer;
thread_local bool busy = false;

/// The probe opens files too.
void unless_busy(auto work) noexcept {
  if (std::exchange(busy, true)) return;
  guarded(kFiles, work);
  busy = false;
}

bool is_installed(std::string_view path) {
  constexpr std::string_view kSystem[] = {"/proc/", "/sys/", "/etc/", "/lib", "/usr/lib", "/usr/share/"};
  return std::ranges::any_of(kSystem, [&](std::string_view it) { return path.starts_with(it); }) ||
         (path.starts_with("/dev/") && !path.starts_with("/dev/shm/")) || path.find("-packages/") != path.npos ||
         path.find("/lib/python3") != path.npos || path.find("__pycache__") != path.npos;
}

bool is_import(std::string_view path, int flags) { return (flags & O_ACCMODE) == O_RDONLY && path.ends_with(".py"); }

// Libraries keep their caches there, and cope with a broken one.
bool is_in_cache(const std::string& path) {
  const char* home = std::getenv("HOME");
  return (home != nullptr && path.starts_with((fs::path(home) / ".").native())) ||
         path.find("/torchinductor_") != path.npos;
}

/// Hosts may have the same paths on their own disks, and containers of one host on different ones.
std::uint64_t disk_of(fs::path path) {
  static const std::uint64_t kBoot = [] {
    std::string boot;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    return trace::hash_text(boot);
  }();
  struct statfs system{};
  struct stat status{};
  do path = path.parent_path();
  while ((statfs(path.c_str(), &system) != 0 || lstat(path.c_str(), &status) != 0) && path.has_relative_path());
  return os::is_local(system) ? trace::hash_of(kBoot, status.st_dev) : trace::hash_of(system.f_type);
}

void keep(trace::Detail fact) {
  auto& state = per_process<OpensState>();
  std::unique_lock lock(state.mutex);
  if (!state.announced) return state.unrecorded.push_back(std::move(fact));
  lock.unlock();
  record(std::move(fact));
}

/// Zero if it is not to be recorded.
std::uint32_t admit(LocalSite site, Use use, std::uint64_t read) {
  auto& state = per_process<OpensState>();
  std::unique_lock lock(state.mutex);
  OpensState::Count& count = state.counts.at(use);
  if (count.opens == kMostOpens || (!state.lines.contains(site) && ++count.lines > kMostLines)) return 0;
  OpensState::Line& line = state.lines[site];
  if (read == 0 || std::exchange(line.last_read, read) != read) {
    if (line.opens == kMostOfLine) return line.last_id = 0;
    ++line.opens;
    ++count.opens;
    return line.last_id = ++state.last_id;
  }
  const std::uint32_t polled = std::exchange(line.last_id, 0);
  lock.unlock();
  if (polled != 0) keep(trace::Detail(trace::FileExcused{polled}));
  return 0;
}

void note_open(int folder, const char* path, int file, Use use, ino_t inode) {
  const bool writes = use == kWrite;
  trace::FileOpened open{.writes = writes, .missing = file < 0, .step = progress().backwards};
  place(open, inode);
  const LocalSite site = current_local_site();
  open.id = admit(site, use, writes ? 0 : trace::hash_text(path, 2 * open.issued + (open.missing ? 1 : 0)));
  if (open.id == 0) return;
  std::error_code error;
  const fs::path base = folder == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/" + std::to_string(folder);
  const fs::path whole = fs::weakly_canonical(base / path, error);
  if (error || is_installed(whole.native()) || is_in_cache(whole)) return;
  static const auto* secrets = new trace::Secrets(trace::Secrets::of_this_process());
  open.path = secrets->mask(whole.native());
  open.file = trace::hash_text(whole.native(), disk_of(whole));
  open.site = record_local_site(site);
  if (writes) {
    writer = getpid();
    writing[file % writing.size()] = std::uint64_t{open.id} << 32 | static_cast<std::uint32_t>(file);
  }
  keep(trace::Detail(std::move(open)));
}

void on_open(int folder, const char* path, int flags, int file) noexcept {
  const int error = errno;
  if (!recording() || is_installed(path) || is_import(path, flags)) return;
  struct stat status{};
  if ((flags & O_EXCL) != 0) {
    // This is how a lock file is taken.
    if (file >= 0) return note_word();
    if (error == EEXIST && lstat(path, &status) == 0) note_look(path, &status);
    return;
  }
  // Ranks may well write their own parts of a file that they do not truncate.
  const bool reads = (flags & O_ACCMODE) == O_RDONLY, writes = !reads && (flags & (O_TRUNC | O_APPEND)) == O_TRUNC;
  if (file >= 0 ? fstat(file, &status) != 0 || !S_ISREG(status.st_mode) : !reads) return;
  if (!reads) note_own_file(status);
  const bool is_old = reads && file >= 0 && status.st_ctime < kOld;
  unless_busy([&] {
    if (writes || (reads && (!is_old || per_process<OpensState>().reads_of_old_files++ < kMostReadsOfOldFiles)))
      note_open(folder, path, file, writes ? kWrite : is_old || file < 0 ? kOtherRead : kReadOfNewFile, status.st_ino);
  });
  if (reads) note_look(path, file >= 0 ? &status : nullptr);
}

/// Forgets the descriptor. Zero unless it was being written.
std::uint32_t take_write(int file) {
  if (file < 0) return 0;
  auto& slot = writing[file % writing.size()];
  const std::uint64_t entry = slot.load(std::memory_order_relaxed);
  // After vfork, a child closes its own descriptors in this memory.
  if (entry == 0 || static_cast<int>(entry) != file || getpid() != writer) return 0;
  return slot.exchange(0) >> 32;
}

void excuse(std::uint32_t id) {
  if (id != 0) unless_busy([&] { keep(trace::Detail(trace::FileExcused{id})); });
}

void on_close(int file, bool has_buffered) noexcept {
  const std::uint32_t id = take_write(file);
  if (struct stat status{};
      id != 0 && !has_buffered && fstat(file, &status) == 0 && status.st_size == 0 && lseek(file, 0, SEEK_CUR) == 0)
    excuse(id);
}

void on_lock(int file) noexcept {
  note_word();
  excuse(take_write(file));
}

void on_look(const char* path, const struct stat* status) noexcept {
  if (!is_installed(path)) note_look(path, status);
}

}  // namespace

void announce() {
  auto& state = per_process<OpensState>();
  std::unique_lock lock(state.mutex);
  if (std::exchange(state.announced, true)) {
    state.lines.clear();
    state.counts = {};
    state.last_id = 0;
  }
  const auto earlier = std::exchange(state.unrecorded, {});
  lock.unlock();
  record(trace::Detail(trace::FilesWatched()));
  for (const trace::Detail& fact : earlier) record(fact);
}

extern "C" [[gnu::visibility("default")]] const FileListener ranksan_file_listener{on_open, on_look, on_close, on_lock};

}  // namespace ranksan::probe::files
