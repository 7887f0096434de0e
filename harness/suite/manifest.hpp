// A scenario's scenario.toml. docs/scenarios.md describes the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/findings/finding.hpp"

namespace ranksan::suite {

constexpr const char* kManifestName = "scenario.toml";

struct Evidence {
  std::string says;
  std::string measure;
  std::optional<std::int64_t> at_least;
  std::optional<std::int64_t> at_most;
};

struct Variant {
  std::vector<std::string> command;
  std::vector<Evidence> evidence;
};

struct Manifest {
  std::string name;
  std::filesystem::path folder;
  std::string summary;
  std::string source;
  int ranks = 0;  ///< Zero: the command starts its own.
  int gpus = 0;
  bool gpus_optional = false;  ///< Without real GPUs, the CPU will do.
  bool share_gpu = true;       ///< One real GPU may stand for all.
  std::optional<double> stall_timeout;
  std::uint32_t stream_seed = 0;  ///< On virtual GPUs, as for --delay-streams. Zero: no delays.
  std::string loss;               ///< A pattern whose group is the loss. Empty: it is not checked.

  std::vector<std::string> reference;  ///< The command with which both variants are compared. Empty: none.
  int reference_ranks = 0;

  Variant bug;
  int bug_gpus = 0;  ///< The bug shows on so few. Zero: it needs them all.
  const findings::Kind* kind = nullptr;
  std::vector<int> blames;
  std::string at;     ///< Empty: the finding has no line.
  std::string or_at;  ///< Another line that will do. Empty: none.
  Variant fixed;
};

/// Throws std::runtime_error, with the file, the line and the rule.
Manifest read_manifest(const std::filesystem::path& folder);

/// Each word is a built-in scenario's name, a scenario's folder, or a folder of those. None means all built-in ones.
std::vector<Manifest> find_scenarios(const std::vector<std::string>& words, const std::filesystem::path& built_in);

}  // namespace ranksan::suite
