#include "harness/suite/manifest.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <regex>

#include "harness/checks/registry.hpp"

namespace ranksan::suite {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;
constexpr int kMostRanks = 1024;
constexpr std::uintmax_t kLargestFile = 1 << 20;

[[noreturn]] void refuse(const toml::source_region& place, std::string_view rule) {
  throw std::runtime_error(fmt::format("{}:{}: {}", place.path ? *place.path : kManifestName, place.begin.line, rule));
}

class Table {
 public:
  Table(const toml::node& node, std::string_view name, std::initializer_list<std::string_view> keys)
      : table_(node.as_table()), name_(name) {
    if (table_ == nullptr) refuse(node.source(), fmt::format("{} must be a table", name));
    for (const auto& [key, value] : *table_) {
      if (std::ranges::find(keys, key.str()) != keys.end()) continue;
      refuse(value.source(),
             fmt::format("\"{}\" is not a key of {}. Its keys: {}", key.str(), name, fmt::join(keys, ", ")));
    }
  }

  bool has(std::string_view key) const { return table_->contains(key); }

  const toml::node& operator[](std::string_view key) const {
    if (!has(key)) refuse(table_->source(), fmt::format("{} needs the key \"{}\"", name_, key));
    return *table_->get(key);
  }

  std::string text(std::string_view key) const { return text_of((*this)[key], key); }
  std::string text_or_empty(std::string_view key) const { return has(key) ? text(key) : ""; }

  const toml::array& list(std::string_view key) const {
    const toml::node& node = (*this)[key];
    if (!node.is_array()) refuse(node.source(), fmt::format("{} must be a list, in square brackets", key));
    return *node.as_array();
  }

  static std::string text_of(const toml::node& node, std::string_view key) {
    if (!node.is_string()) refuse(node.source(), fmt::format("{} takes text, in quotes", key));
    return node.as_string()->get();
  }

  static std::int64_t integer_of(const toml::node& node, std::string_view key, std::int64_t least, std::int64_t most) {
    const auto value = node.value_exact<std::int64_t>();
    if (!value || *value < least || *value > most) {
      refuse(node.source(), fmt::format("{} takes a whole number from {}{}", key, least,
                                        most == INT64_MAX ? " up" : fmt::format(" to {}", most)));
    }
    return *value;
  }

  std::optional<std::int64_t> integer(std::string_view key, std::int64_t least, std::int64_t most = INT64_MAX) const {
    return has(key) ? std::optional(integer_of((*this)[key], key, least, most)) : std::nullopt;
  }

 private:
  const toml::table* table_;
  std::string_view name_;
};

Evidence read_evidence(const toml::node& node) {
  const Table table(node, "an evidence entry", {"says", "measure", "equals", "at_least", "at_most"});
  Evidence evidence{table.text("says"), table.text("measure"), table.integer("at_least", 0),
                    table.integer("at_most", 0)};
  std::vector<std::string_view> names;
  for (const findings::Kind* kind : checks::all_kinds()) std::ranges::copy(kind->measures, std::back_inserter(names));
  if (std::ranges::find(names, evidence.measure) == names.end()) {
    refuse(node.source(),
           fmt::format("\"{}\" is not a measure. The measures: {}", evidence.measure, fmt::join(names, ", ")));
  }
  if (table.has("equals") == (evidence.at_least || evidence.at_most)) {
    refuse(node.source(), "an evidence entry needs either equals, or at_least and/or at_most");
  }
  if (table.has("equals")) evidence.at_least = evidence.at_most = table.integer("equals", 0);
  return evidence;
}

Variant read_variant(const Table& table) {
  Variant variant;
  for (const toml::node& word : table.list("command")) variant.command.push_back(Table::text_of(word, "command"));
  if (variant.command.empty()) refuse(table["command"].source(), "command must name a program");
  if (!table.has("evidence")) return variant;
  for (const toml::node& entry : table.list("evidence")) variant.evidence.push_back(read_evidence(entry));
  return variant;
}

void read_gpus(const Table& top, Manifest& manifest) {
  manifest.gpus_optional = top.has("optional_gpus");
  if (manifest.gpus_optional && top.has("gpus")) refuse(top["gpus"].source(), "give gpus or optional_gpus, not both");
  manifest.gpus =
      static_cast<int>(top.integer(manifest.gpus_optional ? "optional_gpus" : "gpus", 0, kMostRanks).value_or(0));
  if (!top.has("share_gpu")) return;
  if (!top["share_gpu"].is_boolean()) refuse(top["share_gpu"].source(), "share_gpu takes true or false");
  manifest.share_gpu = top["share_gpu"].value_or(true);
}

void read_bug(const toml::node& node, Manifest& manifest) {
  const Table bug(node, "[bug]", {"command", "kind", "blames", "at", "or_at", "gpus", "evidence"});
  manifest.bug_gpus = static_cast<int>(bug.integer("gpus", 1, kMostRanks).value_or(0));
  if (manifest.bug_gpus > manifest.gpus)
    refuse(bug["gpus"].source(), "the bug cannot need more gpus than the scenario has");
  manifest.bug = read_variant(bug);
  try {
    manifest.kind = &findings::kind_named(bug.text("kind"), checks::all_kinds());
  } catch (const std::invalid_argument& error) {
    refuse(bug["kind"].source(), error.what());
  }
  for (const toml::node& rank : bug.list("blames")) {
    manifest.blames.push_back(
        static_cast<int>(Table::integer_of(rank, "blames", 0, (manifest.ranks > 0 ? manifest.ranks : kMostRanks) - 1)));
  }
  std::ranges::sort(manifest.blames);
  manifest.at = bug.text("at");
  manifest.or_at = bug.text_or_empty("or_at");
}

std::string read_loss(const Table& top) {
  const std::string pattern = top.text_or_empty("loss");
  try {
    if (!pattern.empty() && std::regex(pattern).mark_count() != 1)
      refuse(top["loss"].source(), "loss needs one group, around the number");
  } catch (const std::regex_error& error) {
    refuse(top["loss"].source(), fmt::format("loss is not a regular expression: {}", error.what()));
  }
  return pattern;
}

std::vector<fs::path> scenarios_in(const fs::path& folder) {
  if (fs::exists(folder / kManifestName)) return {folder};
  std::vector<fs::path> found;
  std::error_code no_folder;
  for (const auto& entry : fs::directory_iterator(folder, no_folder)) {
    if (fs::exists(entry.path() / kManifestName, no_folder)) found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

Manifest read_manifest(const fs::path& folder) {
  const fs::path path = folder / kManifestName;
  if (fs::file_size(path) > kLargestFile)
    throw std::runtime_error(path.string() + " is larger than the limit of 1 MiB");
  toml::table document;
  try {
    document = toml::parse_file(path.string());
  } catch (const toml::parse_error& error) {
    refuse(error.source(), error.description());
  }
  if (const auto format = document["format"].value<std::int64_t>(); format > kFormat) {
    refuse(document["format"].node()->source(),
           fmt::format("this RankSan reads manifests up to format {}: upgrade it", kFormat));
  }
  const Table top(document, "the manifest",
                  {"format", "summary", "source", "ranks", "gpus", "optional_gpus", "share_gpu", "stall_timeout",
                   "delay_streams", "loss", "reference", "bug", "fixed"});
  top.integer("format", 1, kFormat);
  Manifest manifest{fs::canonical(folder).filename(), fs::canonical(folder), top.text_or_empty("summary"),
                    top.text_or_empty("source")};
  manifest.ranks = static_cast<int>(top.integer("ranks", 1, kMostRanks).value_or(0));
  read_gpus(top, manifest);
  manifest.stall_timeout = top.integer("stall_timeout", 1, 86400);
  manifest.stream_seed = static_cast<std::uint32_t>(top.integer("delay_streams", 1, UINT32_MAX).value_or(0));
  manifest.loss = read_loss(top);
  if (top.has("reference")) {
    const Table reference(top["reference"], "[reference]", {"command", "ranks"});
    manifest.reference = read_variant(reference).command;
    manifest.reference_ranks = static_cast<int>(reference.integer("ranks", 1, kMostRanks).value_or(0));
  }
  read_bug(top["bug"], manifest);
  if (manifest.kind == &checks::kNumericalDivergence && manifest.reference.empty())
    refuse(top["bug"].source(), "only a scenario with a [reference] can find numerical-divergence");
  manifest.fixed = read_variant(Table(top["fixed"], "[fixed]", {"command", "evidence"}));
  return manifest;
}

std::vector<Manifest> find_scenarios(const std::vector<std::string>& words, const fs::path& built_in) {
  std::vector<fs::path> folders = words.empty() ? scenarios_in(built_in) : std::vector<fs::path>();
  for (const std::string& word : words) {
    auto found = scenarios_in(word);
    if (found.empty() && !word.empty() && word.find('/') == std::string::npos) found = scenarios_in(built_in / word);
    if (found.empty()) {
      std::vector<std::string> names;
      for (const fs::path& folder : scenarios_in(built_in)) names.push_back(folder.filename());
      throw std::runtime_error(fmt::format("\"{}\" is neither a folder with a {} nor a built-in scenario: {}", word,
                                           kManifestName, fmt::join(names, ", ")));
    }
    folders.insert(folders.end(), found.begin(), found.end());
  }
  if (folders.empty()) throw std::runtime_error("there are no scenarios in " + built_in.string() + ": run ci/setup");

  std::vector<Manifest> manifests;
  for (const fs::path& folder : folders) {
    Manifest manifest = read_manifest(folder);
    const auto twin = std::ranges::find(manifests, manifest.name, &Manifest::name);
    if (twin == manifests.end()) {
      manifests.push_back(std::move(manifest));
    } else if (twin->folder != manifest.folder) {
      throw std::runtime_error(
          fmt::format("{} and {} have the same name: rename one", twin->folder.string(), manifest.folder.string()));
    }
  }
  return manifests;
}

}  // namespace ranksan::suite
