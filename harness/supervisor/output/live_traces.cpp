#include "harness/supervisor/output/live_traces.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <system_error>

#include "harness/os/disks.hpp"
#include "harness/supervisor/output/line_file.hpp"
#include "harness/trace/read/reader.hpp"

namespace ranksan::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "ranksan-";
constexpr const char* kNowhere = "/dev/null/ranksan";
/// In a copy that is not finished: the path of its live traces.
constexpr const char* kSource = ".live";

/// In bytes. Zero on any file system that is not known to be this machine's own.
std::uint64_t local_room(const fs::path& folder) {
  struct statfs system{};
  if (statfs(folder.c_str(), &system) != 0 || !os::is_local(system)) return 0;
  // A tmpfs without a limit counts no blocks.
  return system.f_blocks == 0 ? UINT64_MAX : system.f_bavail * system.f_bsize;
}

bool is_memory(const fs::path& folder) {
  struct statfs system{};
  return statfs(folder.c_str(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

fs::path make_local_folder() {
  constexpr std::uint64_t kLargestTrace = trace::facts_offset(trace::kRingCapacity) + trace::kMostFactBytes;
  const char* chosen = std::getenv("TMPDIR");
  std::array<fs::path, 4> places = {chosen != nullptr ? chosen : "", "/tmp", "/var/tmp", "/dev/shm"};
  // Files in memory count against the job's limit. The user's own choice stays first.
  std::stable_partition(places.begin() + 1, places.end(), std::not_fn(is_memory));
  for (const std::uint64_t room : {kLargestTrace, trace::kRingOffset}) {
    for (const fs::path& place : places) {
      if (local_room(place) < room) continue;
      std::string pattern = fs::absolute(place) / (std::string(kPrefix) + "XXXXXX");
      if (mkdtemp(pattern.data()) != nullptr) return pattern;
    }
  }
  return kNowhere;
}

/// Empty if another has it.
os::Descriptor lock(const fs::path& folder) {
  os::Descriptor held(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return flock(held.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(held) : os::Descriptor();
}

void remove_files_in(const fs::path& folder, bool (*is_chosen)(const fs::path&)) {
  std::error_code kept;
  for (const auto& entry : fs::directory_iterator(folder, kept)) {
    if (is_chosen(entry.path())) fs::remove(entry.path(), kept);
  }
}

void remove_folder_of_traces(const fs::path& folder) {
  remove_files_in(folder, is_part_of_traces);
  rmdir(folder.c_str());
}

}  // namespace

LiveTraces::LiveTraces() : path_(make_local_folder()), lock_(lock(path_)) {}

LiveTraces::~LiveTraces() {
  std::error_code left;
  if (!kept_) fs::remove_all(path_, left);
}

bool LiveTraces::exists() const {
  std::error_code unknown;
  return fs::exists(path_, unknown);
}

std::string LiveTraces::why_missing() const {
  return lock_ ? "the live traces in " + path_.string() + " were removed"
               : "nothing was recorded, since no local disk has room in TMPDIR, /tmp, /var/tmp or /dev/shm";
}

void LiveTraces::begin_copy(const fs::path& folder, int processes) {
  copy_ = folder;
  mirror_.reset();
  fs::create_directories(folder);
  remove_files_in(folder, is_part_of_traces);
  if (!make_line_file(folder / kSource, path_))
    throw std::system_error(EEXIST, std::generic_category(), "cannot write " + (folder / kSource).string());
  mirror_.emplace(path_, folder).reserve(processes);
}

bool LiveTraces::has_copy() const { return mirror_ && read_line_file(copy_ / kSource) == path_.string(); }

trace::Mirror& LiveTraces::mirror() {
  if (mirror_ && has_copy()) return *mirror_;
  throw std::system_error(ENOENT, std::generic_category(), "cannot copy the traces to " + copy_.string());
}

void LiveTraces::update_copy() { mirror().update(); }

void LiveTraces::end_copy() {
  mirror().finish();
  fs::remove(copy_ / kSource);
}

bool LiveTraces::try_to_end_copy() {
  try {
    end_copy();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

fs::path freshest_traces(const fs::path& folder) {
  const fs::path live = read_line_file(folder / kSource).value_or("");
  const bool here = live.filename().string().starts_with(kPrefix) && trace::is_trace(live / trace::kSupervisorTrace);
  return here ? live : folder;
}

void finish_abandoned_copy(const fs::path& folder) {
  const fs::path live = freshest_traces(folder);
  const os::Descriptor abandoned = live != folder ? lock(live) : os::Descriptor();
  if (!abandoned) return;
  remove_files_in(folder, trace::is_reserved_name);
  trace::Mirror(live, folder).finish();
  fs::remove(folder / kSource);
  remove_folder_of_traces(live);
}

bool is_part_of_traces(const fs::path& file) {
  std::error_code unknown;
  if (!fs::is_regular_file(fs::symlink_status(file, unknown))) return false;
  if (file.filename() == kSource) return read_line_file(file).has_value();
  // A copy gets its header last, and on a full disk a trace stays empty.
  return trace::has_trace_name(file) &&
         (trace::is_trace(file) || trace::is_reserved_name(file) || file.filename() == trace::kSupervisorTrace ||
          fs::file_size(file, unknown) == 0);
}

void remove_traces(const fs::path& folder) {
  if (const fs::path live = freshest_traces(folder); live != folder && lock(live)) remove_folder_of_traces(live);
  remove_folder_of_traces(folder);
}

}  // namespace ranksan::supervisor
