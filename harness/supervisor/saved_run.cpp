#include <algorithm>
#include <set>

#include "harness/checks/judge.hpp"
#include "harness/supervisor/resolver.hpp"
#include "harness/supervisor/supervisor.hpp"
#include "harness/trace/reader.hpp"

namespace ranksan::supervisor {
namespace {

namespace fs = std::filesystem;

bool holds_traces(const fs::path& folder) {
  std::error_code error;
  return std::ranges::any_of(fs::directory_iterator(folder, error),
                             [](const auto& entry) { return trace::has_trace_name(entry.path()); });
}

fs::path trace_folder(const fs::path& path) {
  if (!fs::exists(path)) throw std::runtime_error(path.string() + " does not exist");
  if (!fs::is_directory(path)) {
    if (!trace::is_trace(path) || !trace::has_trace_name(path))
      throw std::runtime_error(path.string() + " is not a RankSan trace");
    return fs::canonical(path).parent_path();
  }
  for (const fs::path& folder : {path / "trace", path}) {
    if (holds_traces(folder)) return fs::canonical(folder);
  }
  throw std::runtime_error(path.string() + " holds no RankSan traces: give the --out folder of a run");
}

}  // namespace

checks::RunResult judge_saved(const std::vector<fs::path>& paths, const checks::Policy& policy) {
  std::set<fs::path> folders;
  for (const fs::path& path : paths) folders.insert(trace_folder(path));
  if (folders.size() != 1) throw std::runtime_error("these paths belong to different runs: judge one run at a time");

  trace::Reader reader(*folders.begin());
  reader.update();
  reader.finish();
  trace::Job& job = *reader.job();
  // A supervisor that was killed has left some unresolved.
  for (trace::ResolvedSite& site : Resolver().resolve_new_sites(job)) job.add(nullptr, std::move(site));
  return checks::conclude(reader.job(), checks::judge(job).findings, policy);
}

}  // namespace ranksan::supervisor
