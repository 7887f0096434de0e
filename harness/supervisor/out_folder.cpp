#include "harness/supervisor/out_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "harness/supervisor/cluster/board.hpp"
#include "harness/trace/reader.hpp"

namespace ranksan::supervisor {
namespace {

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw std::runtime_error("cannot make the folder " + path.string() + ": " + error.message());
}

}  // namespace

OutFolder::OutFolder(const std::filesystem::path& path, bool shared) : path_(path) {
  make_folder(path);
  lock_ = trace::Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // A file system that has no locks is no reason to refuse.
  if (flock(lock_.get(), (shared ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw FolderInUse("another ranksan is writing to " + path.string() +
                      ": give this one its own --out, or if both watch one job, give both --nodes N");
  }
}

std::filesystem::path OutFolder::fresh_trace_folder() const {
  const auto folder = std::filesystem::absolute(path_ / "trace");
  make_folder(folder);
  remove_traces();
  for (const auto& [number, run] : Board::runs_in(path_)) {
    if (run.outcome()) run.remove(/*whole=*/false);
  }
  return folder;
}

void OutFolder::remove_traces() const {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(path_ / "trace", absent)) {
    if (!trace::has_trace_name(entry.path())) continue;
    // On a full disk a trace stays empty.
    if (!entry.is_regular_file() || !(trace::is_trace(entry.path()) || entry.file_size() == 0)) {
      throw std::runtime_error(entry.path().string() +
                               " has the name of a trace but is none: move it, or use another --out");
    }
    std::filesystem::remove(entry.path());
  }
}

}  // namespace ranksan::supervisor
