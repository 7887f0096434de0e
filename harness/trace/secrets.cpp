#include "harness/trace/secrets.hpp"

#include <algorithm>
#include <array>

namespace ranksan::trace {
namespace {

constexpr std::array<std::string_view, 8> kShownVariables = {
    "CUDA_VISIBLE_DEVICES", "LOCAL_RANK",      "MASTER_ADDR", "MASTER_PORT",
    "NCCL_DEBUG",           "OMP_NUM_THREADS", "RANK",        "WORLD_SIZE"};

/// The NAME of a word "NAME=value" whose name is spelled like an environment variable's.
std::string_view assigned_variable(std::string_view word, bool after_env) {
  constexpr std::string_view kUpper = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  const std::size_t equals = word.find('=');
  if (equals == std::string_view::npos || word.starts_with('-')) return {};
  return after_env || word.find_first_not_of(kUpper) == equals ? word.substr(0, equals) : std::string_view();
}

}  // namespace

std::vector<std::string> without_secrets(std::vector<std::string> words) {
  bool after_env = false;
  for (std::string& word : words) {
    const std::string variable(assigned_variable(word, after_env));
    if (variable.empty()) {
      after_env = word == "env" || word.ends_with("/env") || (after_env && word.starts_with('-'));
    } else if (std::ranges::find(kShownVariables, variable) == kShownVariables.end()) {
      word = variable + "=...";
    }
  }
  return words;
}

}  // namespace ranksan::trace
