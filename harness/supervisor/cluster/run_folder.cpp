#include "harness/supervisor/cluster/run_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "harness/os/descriptor.hpp"
#include "harness/os/processes.hpp"
#include "harness/supervisor/output/line_file.hpp"
#include "harness/supervisor/output/live_traces.hpp"
#include "harness/supervisor/output/numbered.hpp"

namespace ranksan::supervisor {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Heartbeat, beat, extent, time, ended)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ForcedTimeouts::Rank, pid, collective, delay)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ForcedTimeouts, round, ranks, kind, message)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Orders, suspects, inspection, releases, stop)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Outcome, status, text)

namespace {

namespace fs = std::filesystem;

constexpr const char *kRunPrefix = "run-", *kNodePrefix = "node-", *kLeadPrefix = "lead-", *kDraftPrefix = ".draft-";

std::string line_of(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

fs::path draft_of(const fs::path& path, const nlohmann::json& value) {
  fs::path draft = path.parent_path() / fmt::format("{}{:08x}", kDraftPrefix, std::random_device()());
  std::ofstream file(draft);
  file << line_of(value);
  file.close();
  if (file) return draft;
  const int error = errno;
  unlink(draft.c_str());
  throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
}

void write_once(const fs::path& path, const nlohmann::json& value) {
  const fs::path draft = draft_of(path, value);
  std::error_code error;
  fs::create_hard_link(draft, path, error);
  fs::remove(draft);
  if (error && error != std::errc::file_exists) throw std::system_error(error, "cannot write " + path.string());
}

template <typename Value>
std::optional<Value> parse(const std::string& text) {
  try {
    return text.empty() ? std::nullopt : std::optional(nlohmann::json::parse(text).get<Value>());
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

template <typename Value>
std::optional<Value> read_value(const fs::path& path) {
  // Opening the folder makes NFS forget that the file was not there.
  const os::Descriptor folder(open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return parse<Value>(os::read_file(path));
}

// What a user has put there stays, and so does its folder.
void remove_ours(const fs::path& folder) {
  std::error_code kept;
  for (const auto& entry : fs::directory_iterator(folder, kept)) {
    const std::string name = entry.path().filename();
    const bool ours = name == "pulse" || name == "job" || name == "orders" || name == "outcome" ||
                      name.starts_with(kLeadPrefix) || name.starts_with(kDraftPrefix);
    if (ours) fs::remove(entry.path(), kept);
  }
  remove_traces(folder);
}

}  // namespace

std::map<int, RunFolder> RunFolder::runs_in(const fs::path& out) {
  std::map<int, RunFolder> runs;
  for (const auto& [number, path] : numbered(out / "nodes", kRunPrefix)) runs.emplace(number, path);
  return runs;
}

std::optional<RunFolder> RunFolder::create(const fs::path& out, int number, const std::string& job,
                                           const std::string& node) {
  fs::create_directories(out / "nodes");
  const RunFolder run_folder(out / "nodes" / fmt::format("{}{}", kRunPrefix, number));
  if (!fs::create_directory(run_folder.run_)) return std::nullopt;
  try {
    fs::create_directory(run_folder.control());
    write_once(run_folder.control() / "job", job);
    write_once(run_folder.control() / fmt::format("{}1", kLeadPrefix), node);
    make_line_file(run_folder.control() / "orders");
    make_line_file(run_folder.control() / "pulse");
  } catch (const std::system_error&) {
    // The other nodes would wait for it to show life.
    run_folder.remove();
    throw;
  }
  return run_folder;
}

void RunFolder::remove() const {
  for (const std::string& node : nodes()) remove_ours(folder_of(node));
  remove_ours(control());
  rmdir(run_.c_str());
}

std::string RunFolder::job() const { return read_value<std::string>(control() / "job").value_or(""); }

void RunFolder::add_node(const std::string& node) const {
  fs::create_directory(folder_of(node));
  make_line_file(folder_of(node) / "pulse");
}

std::vector<std::string> RunFolder::nodes() const {
  std::vector<std::string> names;
  std::error_code removed;
  for (const auto& entry : fs::directory_iterator(run_, removed)) {
    if (std::string name = entry.path().filename(); name.starts_with(kNodePrefix)) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

void RunFolder::post(const std::string& node, const Heartbeat& heartbeat) const {
  write_line_file(folder_of(node) / "pulse", line_of(heartbeat));
}
std::optional<Heartbeat> RunFolder::heartbeat(const std::string& node) const {
  return parse<Heartbeat>(read_line_file(folder_of(node) / "pulse").value_or(""));
}

RunFolder::Lead RunFolder::lead() const {
  const auto terms = numbered(control(), kLeadPrefix);
  if (terms.empty()) return {};
  return {terms.rbegin()->first, read_value<std::string>(terms.rbegin()->second).value_or("")};
}

void RunFolder::try_to_lead(int term, const std::string& node) const {
  // A run folder is made with its first term, so this one is being removed.
  if (term == 1) throw std::system_error(ENOENT, std::generic_category(), "cannot find the leader in " + run_.string());
  write_once(control() / fmt::format("{}{}", kLeadPrefix, term), node);
}

void RunFolder::post(const Orders& orders) const { write_line_file(control() / "orders", line_of(orders)); }
Orders RunFolder::orders() const {
  return parse<Orders>(read_line_file(control() / "orders").value_or("")).value_or(Orders());
}

void RunFolder::post(const Outcome& outcome) const { write_once(control() / "outcome", outcome); }
std::optional<Outcome> RunFolder::outcome() const { return read_value<Outcome>(control() / "outcome"); }

}  // namespace ranksan::supervisor
