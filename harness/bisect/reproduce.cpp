#include "harness/bisect/reproduce.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "harness/trace/secrets.hpp"
#include "reports/wording.hpp"

namespace ranksan::bisect {
namespace {

constexpr std::size_t kShortHash = 12;

std::string shell_line(std::vector<std::string> words) {
  for (std::string& word : words) word = reports::shell_word(word);
  return fmt::to_string(fmt::join(words, " "));
}

/// A variable that the search varies is part of the answer, so it stays.
std::vector<std::string> without_secrets(const std::vector<std::string>& command, const Values& values) {
  std::vector<std::string> shown = trace::without_secrets(command);
  for (std::size_t i = 0; i < command.size(); ++i) {
    if (fill(command[i], values) != command[i]) shown[i] = command[i];
  }
  return shown;
}

std::string script_without_secrets(const std::string& script, const Values& values) {
  std::vector<std::string> words(1);
  for (const char character : script) {
    if (character == ' ') {
      words.emplace_back();
    } else {
      words.back() += character;
    }
  }
  return fmt::to_string(fmt::join(without_secrets(words, values), " "));
}

}  // namespace

std::string reproduce(const Request& request, const Space& space, Point point, Secrets secrets) {
  const Values values = space.values(point);
  const bool hide = secrets == Secrets::kHidden;
  std::vector<std::string> steps;
  if (space.form() == reports::BisectResult::Form::kCommits) {
    const std::string hash = space.id(point), folder = "ranksan-" + hash.substr(0, kShortHash);
    steps = {shell_line({"git", "worktree", "add", "--detach", folder, hash}), shell_line({"cd", folder})};
  }
  if (!request.build.empty()) {
    steps.push_back(
        shell_line(shell_command(hide ? script_without_secrets(request.build, values) : request.build, values)));
  }
  std::vector<std::string> run = {"ranksan", "run"};
  for (const std::string& flag : request.run_flags(values)) run.push_back(flag);
  run.emplace_back("--");
  for (const std::string& word : fill(hide ? without_secrets(request.command, values) : request.command, values)) {
    run.push_back(word);
  }
  steps.push_back(shell_line(run));
  return fmt::to_string(fmt::join(steps, " && "));
}

}  // namespace ranksan::bisect
