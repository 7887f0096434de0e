#include "harness/bisect/redirect.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "harness/install/installation.hpp"

namespace ranksan::bisect {
namespace {

namespace fs = std::filesystem;

// Files shared with redirect.py. A NUL ends each entry.
constexpr const char* kDiffering = "differing";
constexpr const char* kDifferingSources = "differing-sources";
constexpr const char* kFaults = "faults";
constexpr const char* kFolders = "folders";

/// Whether compiled code may be built from it.
bool is_source(const std::string& file) {
  constexpr std::array kEndings = {
      ".c",   ".cc",  ".cpp", ".cxx", ".h",   ".hh", ".hpp", ".hxx", ".inc",   ".inl",           ".cu",
      ".cuh", ".hip", ".pyx", ".pxd", ".pxi", ".rs", ".f",   ".f90", ".cmake", "CMakeLists.txt", "meson.build"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return file.ends_with(ending); });
}

std::vector<std::string> read_entries(std::istream&& text, char end) {
  std::vector<std::string> entries;
  for (std::string entry; std::getline(text, entry, end);) entries.push_back(entry);
  return entries;
}

void write_entries(const fs::path& path, const std::vector<std::string>& entries) {
  std::ofstream file(path);
  for (const std::string& entry : entries) file << entry << '\0';
  if (!file.flush()) throw std::runtime_error("cannot write " + path.string());
}

}  // namespace

Redirect::Redirect(const std::optional<Worktree>& worktree, os::Command command) : command_(std::move(command)) {
  if (worktree) checkout_ = read_checkout(worktree->commit());
  if (!checkout_) return;
  worktree_ = worktree->path();
  folder_ = worktree->private_folder();
  redirect_files();
  redirect_search_path("PATH");
  redirect_search_path("LD_LIBRARY_PATH");
  redirect_imports();
}

std::optional<fs::path> Redirect::in_both(const fs::path& path) const {
  std::error_code error;
  if (!path.is_absolute()) return std::nullopt;
  // A link in the checkout belongs to a commit, and a virtual environment's python must stay a link.
  const fs::path real = fs::canonical(path.parent_path(), error) / path.filename();
  const fs::path place = real.lexically_relative(checkout_->root);
  if (error || place.empty() || *place.begin() == ".." || !fs::exists(worktree_ / place, error)) return std::nullopt;
  return place;
}

// Not folders, which may hold untracked data.
void Redirect::redirect_files() {
  for (std::size_t index = 0; index < command_.arguments.size(); ++index) {
    const std::string& word = command_.arguments[index];
    const std::optional<fs::path> file = in_both(word.substr(path_start(word)));
    if (file && fs::is_regular_file(worktree_ / *file)) route_.files[index] = *file;
  }
  command_.arguments = route_.command_in(worktree_, command_.arguments);
}

// The checkout's folder stays behind the commit's, for its untracked files.
void Redirect::redirect_search_path(const std::string& variable) {
  const auto found = command_.environment.variables().find(variable);
  if (found == command_.environment.variables().end()) return;
  std::string list;
  for (const std::string& entry : read_entries(std::istringstream(found->second + ':'), ':')) {
    if (const auto folder = in_both(entry)) list += (worktree_ / *folder).string() + ':';
    list += entry + ':';
  }
  list.pop_back();
  command_.environment.set(variable, list);
}

void Redirect::redirect_imports() {
  std::vector<std::string> sources;
  std::ranges::copy_if(checkout_->differing, back_inserter(sources), is_source);
  write_entries(folder_ / kDiffering, checkout_->differing);
  write_entries(folder_ / kDifferingSources, sources);
  write_entries(folder_ / kFaults, {});
  write_entries(folder_ / kFolders, {});

  os::Environment& environment = command_.environment;
  environment.prepend("PYTHONPATH", install::startup_folder());
  environment.preload(install::library_folder() / "libranksan_keep_python_path.so");
  environment.set("RANKSAN_REDIRECT", folder_);
  environment.set("RANKSAN_REDIRECT_FROM", checkout_->root);
  environment.set("RANKSAN_REDIRECT_TO", worktree_);
  environment.set("RANKSAN_REDIRECT_STARTUP", install::startup_folder());
}

Route Redirect::route() const {
  Route route = route_;
  if (!checkout_) return route;
  for (const std::string& entry : read_entries(std::ifstream(folder_ / kFolders), '\0')) {
    const std::string folder = fs::path(entry).lexically_relative(worktree_);
    if (std::ranges::count(route.import_folders, folder) == 0) route.import_folders.push_back(folder);
  }
  return route;
}

std::optional<std::string> Redirect::fault(const trace::Job& job) const {
  if (!checkout_) return std::nullopt;
  if (const auto faults = read_entries(std::ifstream(folder_ / kFaults), '\0'); !faults.empty()) return faults.front();
  // A program that was built from the checkout opens none of its sources, but its frames name them.
  const std::vector<std::string>& differing = checkout_->differing;
  const auto source = std::ranges::find_if(differing, is_source);
  for (const auto& [site, stack] : job.resolved_sites) {
    for (const trace::Frame& frame : stack) {
      const std::string file = in_both(frame.file).value_or("");
      if (is_source(file) && source != differing.end()) {
        return fmt::format("the job was built from your checkout, whose {} differs: build it in --build", *source);
      }
      if (std::ranges::count(differing, file) > 0) {
        return fmt::format("the job ran your checkout's {}, which differs: name it by a relative path", file);
      }
    }
  }
  return std::nullopt;
}

}  // namespace ranksan::bisect
