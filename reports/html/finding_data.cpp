#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "reports/html/data.hpp"
#include "reports/sides.hpp"
#include "reports/stacks.hpp"
#include "reports/text.hpp"

namespace ranksan::reports {
namespace {

constexpr std::size_t kMostTexts = 40;
constexpr std::size_t kMostThreadsOnPage = 24;
constexpr std::size_t kMostFrames = 160;
constexpr std::size_t kWidestCode = 200;
constexpr int kExcerptReach = 3;

/// Each distinct frame is stored once, so equal indices mean equal frames, and the script merges stacks by them.
class FrameTable {
 public:
  explicit FrameTable(std::string directory) : directory_(std::move(directory)) {}

  Json indices(const trace::Stack& stack) {
    Json kept = array_of(first_of(stack, kMostFrames), [&](const trace::Frame& frame) { return index(frame); });
    if (stack.size() > kMostFrames) kept.push_back(index({.file = "(outer frames are not shown)", .user = true}));
    return kept;
  }
  const Json& frames() const { return frames_; }

 private:
  std::size_t index(const trace::Frame& frame) {
    const std::string place = describe_place(frame, directory_);
    const auto [found, is_new] = indices_.try_emplace({place, frame.function}, frames_.size());
    if (is_new) {
      frames_.push_back({{"place", shown(place, kWidestCode)},
                         {"function", shown(frame.function, kWidestCode)},
                         {"library", frame.user ? Json() : Json(shown(library_of(frame), kWidestCode))},
                         {"source", shown(source_line(frame), kWidestCode)}});
    }
    return found->second;
  }

  std::string directory_;
  std::map<std::pair<std::string, std::string>, std::size_t> indices_;
  Json frames_ = Json::array();
};

Json excerpt_data(const trace::Frame& frame) {
  Json lines = Json::array();
  for (std::int64_t i = 0; i < std::ssize(frame.excerpt); ++i) {
    const std::int64_t number = frame.excerpt_line + i;
    if (std::abs(number - frame.line) > kExcerptReach) continue;
    lines.push_back({{"number", number}, {"text", shown(frame.excerpt[i], kWidestCode)}});
  }
  return lines;
}

Json side_data(const findings::Side& side, const findings::Finding& finding, const std::string& directory) {
  const auto is_blamed = [&](int rank) { return std::ranges::binary_search(finding.ranks, rank); };
  return location_data(side.ranks, std::ranges::all_of(side.ranks, is_blamed), action_of(side), side.frame, directory);
}

void add_stacks(Json& data, const findings::Finding& finding, const std::string& directory) {
  FrameTable table(directory);
  for (std::size_t i = 0; i < data["locations"].size(); ++i) {
    data["locations"][i]["stack"] = table.indices(finding.sides[i].stack);
  }
  const std::vector<SharedThread> threads = merge_threads(finding);
  data["threads"] = array_of(first_of(threads, kMostThreadsOnPage), [&](const SharedThread& shared) {
    return Json{{"ranks", rank_ranges(shared.ranks)},
                {"title", shown(shared.title, kWidestCode)},
                {"background", shared.background},
                {"stack", table.indices(shared.stack())},
                {"native", shared.thread->python.empty() ? Json::array() : table.indices(shared.thread->native)}};
  });
  data["omittedThreads"] = threads.size() - data["threads"].size();
  data["frames"] = table.frames();
}

}  // namespace

std::string shown(std::string_view text, std::size_t most) {
  return clip(fmt::to_string(fmt::join(printable_lines(text), "\n")), most);
}

Json shown(const std::vector<std::string>& texts) {
  Json array = array_of(first_of(texts, kMostTexts), [](const std::string& text) { return shown(text); });
  if (texts.size() > kMostTexts) array.push_back(fmt::format("and {} more, in result.json", texts.size() - kMostTexts));
  return array;
}

Json rank_ranges(const std::vector<int>& ranks) {
  std::vector<std::pair<int, int>> ranges;
  for (const int rank : ranks) {
    if (ranges.empty() || ranges.back().second + 1 != rank) ranges.emplace_back(rank, rank);
    ranges.back().second = rank;
  }
  return ranges;
}

Json location_data(const std::vector<int>& ranks, bool blamed, std::string_view action, const trace::Frame& frame,
                   const std::string& directory) {
  return {{"ranks", rank_ranges(ranks)},
          {"blamed", blamed},
          {"action", shown(action)},
          {"place", frame.line > 0 ? shown(describe_place(frame, directory)) : ""},
          {"line", frame.line},
          {"function", shown(frame.function, kWidestCode)},
          {"source", shown(source_line(frame), kWidestCode)},
          {"excerpt", excerpt_data(frame)}};
}

Json finding_data(const findings::Finding& finding, const std::string& directory, Detail detail) {
  const findings::Kind& kind = *finding.kind;
  const auto sides = first_of(finding.sides, findings::Finding::kMostSides);
  Json data = {
      {"kind", kind.name},
      {"severity", findings::name(finding.severity())},
      {"meaning", kind.meaning},
      {"explanation", fmt::format("{}\n\n{}", kind.explanation, kind.help)},
      {"message", shown(finding.message)},
      {"help", shown(finding.help)},
      {"notes", shown(finding.notes)},
      {"ranks", rank_ranges(finding.ranks)},
      {"locations", array_of(sides, [&](const findings::Side& side) { return side_data(side, finding, directory); })}};
  if (detail == Detail::kFull) {
    data["picture"] = picture_data(finding, directory);
    add_stacks(data, finding, directory);
  }
  return data;
}

}  // namespace ranksan::reports
