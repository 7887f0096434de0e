#include "harness/bisect/request.hpp"

#include <fmt/format.h>

#include <charconv>

namespace ranksan::bisect {
namespace {

/// Zero if the flag was not given, or its value leaves it empty.
int count(std::string_view flag, const std::string& text, int most) {
  if (text.empty()) return 0;
  int number = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < 1 || number > most) {
    throw std::invalid_argument(fmt::format("{} must be a number from 1 to {}, not \"{}\"", flag, most, text));
  }
  return number;
}

}  // namespace

bool Request::uses(const std::string& placeholder) const {
  const Values nothing = {{placeholder, ""}};
  return fill(command, nothing) != command || fill(ranks, nothing) != ranks ||
         fill(virtual_gpus, nothing) != virtual_gpus || shell_command(build, nothing) != shell_command(build, {});
}

supervisor::WatchOptions Request::watch_options(const Values& values) const {
  supervisor::WatchOptions filled = watch;
  filled.ranks = count("--ranks", fill(ranks, values), supervisor::WatchOptions::kMostRanks);
  filled.virtual_gpus = count("--virtual-gpus", fill(virtual_gpus, values), supervisor::WatchOptions::kMostVirtualGpus);
  return filled;
}

std::vector<std::string> Request::run_flags(const Values& values) const {
  const supervisor::WatchOptions filled = watch_options(values), defaults;
  std::vector<std::string> flags;
  const auto add = [&](const char* flag, const auto& value, const auto& usual) {
    if (value != usual) flags.insert(flags.end(), {flag, fmt::to_string(value)});
  };
  if (!reference.empty()) flags = {"--reference", kept_reference};
  add("--steps", steps, 0U);
  add("--ranks", filled.ranks, defaults.ranks);
  add("--virtual-gpus", filled.virtual_gpus, defaults.virtual_gpus);
  if (filled.virtual_gpus > 0) add("--gpu-memory", filled.gpu_memory, defaults.gpu_memory);
  if (filled.virtual_gpus > 0) add("--delay-streams", filled.stream_seed, defaults.stream_seed);
  if (filled.check_races) flags.emplace_back(*filled.check_races ? "--check-races" : "--no-check-races");
  if (filled.share_gpu) flags.emplace_back("--share-gpu");
  if (filled.trace_kernels) flags.emplace_back("--trace-kernels");
  add("--stall-timeout", filled.stall_timeout, defaults.stall_timeout);
  if (!suppressions.empty()) flags.insert(flags.end(), {"--suppressions", std::filesystem::absolute(suppressions)});
  if (filled.policy.strict) flags.emplace_back("--strict");
  return flags;
}

}  // namespace ranksan::bisect
