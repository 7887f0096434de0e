#include "harness/bisect/space.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <set>

#include "harness/bisect/git.hpp"
#include "harness/bisect/search/culprit.hpp"
#include "harness/bisect/search/needed.hpp"
#include "reports/wording.hpp"

namespace ranksan::bisect {
namespace {

using reports::BisectOption;
using Form = reports::BisectResult::Form;
using Candidate = reports::BisectResult::Candidate;

template <typename... Arguments>
void require(bool holds, fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  if (!holds) throw std::invalid_argument(fmt::format(message, std::forward<Arguments>(arguments)...));
}

/// Commits, or values.
class Candidates final : public Space {
 public:
  Candidates(Form form, std::vector<Candidate> candidates, History history, std::vector<std::string> notes = {})
      : form_(form), candidates_(std::move(candidates)), history_(std::move(history)), notes_(std::move(notes)) {}

  Form form() const override { return form_; }
  Point bad_end() const override { return history_.bad_end(); }
  Assessment assess(Observations observations, const Certainty& certainty) const override {
    return find_culprit(history_, observations, certainty);
  }
  bool contains(Point point, Point part) const override { return history_.contained_in(point)[part]; }
  std::string id(Point point) const override { return candidates_[point].id; }
  std::string label(Point point) const override { return candidates_[point].label; }
  Values values(Point point) const override { return form_ == Form::kValues ? Values{{"", id(point)}} : Values(); }
  std::vector<std::string> identity() const override {
    std::vector<std::string> ids;
    for (const Candidate& candidate : candidates_) ids.push_back(candidate.id);
    return ids;
  }
  std::vector<std::string> notes() const override { return notes_; }

 private:
  Form form_;
  std::vector<Candidate> candidates_;
  History history_;
  std::vector<std::string> notes_;
};

class Options final : public Space {
 public:
  explicit Options(std::vector<BisectOption> options) : options_(std::move(options)) {}

  Form form() const override { return Form::kOptions; }
  Point bad_end() const override { return all_options(options_.size()); }
  Assessment assess(Observations observations, const Certainty& certainty) const override {
    return find_needed(options_.size(), observations, certainty);
  }
  bool contains(Point point, Point part) const override { return includes(point, part); }
  std::uint64_t distance(Point point) const override { return std::popcount(point); }
  std::string label(Point point) const override {
    std::vector<std::string> changes;
    for (const BisectOption& option : options(point))
      changes.push_back(option.name + "=" + reports::shell_word(option.bad));
    return changes.empty() ? "(the good values)" : fmt::to_string(fmt::join(changes, " "));
  }
  Values values(Point point) const override {
    Values values;
    for (const BisectOption& option : options_) values[option.name] = option.good;
    for (const BisectOption& option : options(point)) values[option.name] = option.bad;
    return values;
  }
  std::vector<BisectOption> options(Point point) const override {
    std::vector<BisectOption> changed;
    for (std::size_t i = 0; i < options_.size(); ++i) {
      if (includes(point, Point{1} << i)) changed.push_back(options_[i]);
    }
    return changed;
  }
  std::vector<std::string> identity() const override {
    std::vector<std::string> parts;
    for (const auto& [name, good, bad] : options_) parts.insert(parts.end(), {name, good, bad});
    return parts;
  }

 private:
  std::vector<BisectOption> options_;
};

std::unique_ptr<Space> commit_space(const Request& request) {
  require(request.good && request.bad, "--good and --bad go together");
  const CommitRange range = read_range(*request.good, *request.bad);
  std::map<std::string, Point> points;
  std::vector<std::vector<Point>> parents;
  std::vector<Candidate> candidates;
  for (const Commit& commit : range.commits) {
    parents.emplace_back();
    for (const std::string& parent : commit.parents) {
      if (points.contains(parent)) parents.back().push_back(points[parent]);
    }
    points[commit.hash] = candidates.size();
    candidates.push_back({commit.hash, commit.label});
  }
  return std::make_unique<Candidates>(Form::kCommits, candidates, History(parents), range.notes);
}

std::unique_ptr<Space> value_space(const Request& request) {
  std::vector<Candidate> candidates;
  std::set<std::string> seen;
  for (const std::string& value : split(*request.values, ',')) {
    require(seen.insert(value).second, "--values has \"{}\" twice", value);
    request.watch_options({{"", value}});
    candidates.push_back({value, value.empty() ? "(none)" : value});
  }
  require(candidates.size() >= 2, "--values needs a good value and a bad one at least, as in --values 2.5,2.6");
  require(request.uses(""), "put {{}} where the value goes: in the command, --build, --ranks or --virtual-gpus");
  return std::make_unique<Candidates>(Form::kValues, candidates, History::line(candidates.size()));
}

BisectOption parse_option(const std::string& text) {
  constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  const std::size_t equals = text.find_first_not_of(kNameLetters);
  require(equals > 0 && equals != std::string::npos && text[equals] == '=',
          "--option \"{}\" is not NAME=GOOD:BAD, with a name of letters, digits, _, - and .", text);
  const std::vector<std::string> values = split(text.substr(equals + 1), ':');
  require(values.size() == 2, "--option \"{}\" is not NAME=GOOD:BAD; write a colon inside a value as \\:", text);
  require(values[0] != values[1], "--option \"{}\": the good value and the bad one do not differ", text);
  return {text.substr(0, equals), values[0], values[1]};
}

std::unique_ptr<Space> option_space(const Request& request) {
  require(request.options.size() <= kMostOptions, "a search takes at most {} options", kMostOptions);
  std::vector<BisectOption> options;
  for (const std::string& text : request.options) {
    options.push_back(parse_option(text));
    const std::string& name = options.back().name;
    require(std::ranges::count(options, name, &BisectOption::name) == 1, "--option {} is given twice", name);
    require(request.uses(name), "put {{{}}} where its value goes: in the command, --build, --ranks or --virtual-gpus",
            name);
  }
  return std::make_unique<Options>(options);
}

}  // namespace

std::unique_ptr<Space> make_space(const Request& request) {
  const bool by_commits = request.good || request.bad;
  require(by_commits + request.values.has_value() + !request.options.empty() == 1,
          "give one of: --good REV --bad REV, --values A,B,C or --option NAME=GOOD:BAD");
  const auto [confidence, min_rate] = request.certainty;
  require(confidence >= 0.5 && confidence < 1, "--confidence must be at least 0.5 and less than 1, not {}", confidence);
  require(min_rate >= 0.001 && min_rate <= 1, "--min-rate must be from 0.001 to 1, not {}", min_rate);
  require(request.max_runs >= 1, "--max-runs must be at least 1, not {}", request.max_runs);
  auto space = by_commits ? commit_space(request) : request.values ? value_space(request) : option_space(request);
  for (const Point end : {kGoodEnd, space->bad_end()}) request.watch_options(space->values(end));
  return space;
}

}  // namespace ranksan::bisect
