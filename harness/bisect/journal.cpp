#include "harness/bisect/journal.hpp"

#include <fmt/format.h>

#include <fstream>

#include "reports/files.hpp"
#include "reports/json.hpp"

namespace ranksan::bisect {
namespace {

using reports::Json;

constexpr int kFormat = 1;
constexpr reports::ReportFile kJournalFile{"bisect.json", R"("generator": "RankSan")"};

// FNV-1a. It is stored, so it must never change.
std::string hash_of(const std::vector<std::string>& texts) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::string& text : texts) {
    for (const unsigned char byte : text + '\0') hash = (hash ^ byte) * 0x100000001b3;
  }
  return fmt::format("{:016x}", hash);
}

Json to_json(const Trial& trial) {
  Json json = {{"point", trial.point},    {"built", trial.built},       {"ran", trial.ran},
               {"clean", trial.clean},    {"symptoms", trial.symptoms}, {"detail", trial.detail},
               {"seconds", trial.seconds}};
  if (const auto& [files, import_folders] = trial.route; !files.empty() || !import_folders.empty()) {
    json["route"] = {{"files", files}, {"import_folders", import_folders}};
  }
  return json;
}

Trial trial_from(const Json& json) {
  Trial trial{json.at("point"),    json.at("built"),  json.at("ran"),    json.at("clean"),
              json.at("symptoms"), json.at("detail"), json.at("seconds")};
  if (json.contains("route")) {
    json["route"].at("files").get_to(trial.route.files);
    json["route"].at("import_folders").get_to(trial.route.import_folders);
  }
  return trial;
}

}  // namespace

Journal::Journal(std::filesystem::path out, const Request& request, const Space& space)
    : out_(std::move(out)),
      identity_{{"candidates", hash_of(space.identity())},
                {"command", hash_of(request.command)},
                {"--build", hash_of({request.build})},
                {"--ranks", hash_of({request.ranks})},
                {"--virtual-gpus", hash_of({request.virtual_gpus})},
                {"--gpu-memory", hash_of({fmt::to_string(request.watch.gpu_memory)})},
                {"--stall-timeout", hash_of({fmt::format("{:.3f}", request.watch.stall_timeout)})},
                {"--strict", hash_of({request.watch.policy.strict ? "yes" : "no"})},
                {"--suppressions", hash_of({request.suppressions})}},
      bad_end_(space.bad_end()) {
  identity_["--share-gpu"] = request.watch.share_gpu ? "yes" : "";
  identity_["--trace-kernels"] = request.watch.trace_kernels ? "yes" : "";
  identity_["--check-races"] = !request.watch.check_races ? "" : *request.watch.check_races ? "yes" : "no";
  identity_["--delay-streams"] = request.watch.stream_seed == 0 ? "" : std::to_string(request.watch.stream_seed);
  identity_["--reference"] = request.reference.empty() ? "" : hash_of({request.reference});
  identity_["--steps"] = request.steps == 0 ? "" : std::to_string(request.steps);
  if (!request.restart && std::filesystem::exists(out_ / kJournalFile.name)) load();
  save(false);
}

void Journal::load() {
  const auto refuse = [&](const std::string& why) {
    throw std::runtime_error(fmt::format("{} {}. Give --restart to discard it, or choose another --out.",
                                         (out_ / kJournalFile.name).string(), why));
  };
  try {
    const Json json = Json::parse(std::ifstream(out_ / kJournalFile.name));
    // Saving refuses to replace a file that is not RankSan's.
    if (!json.is_object() || json.value("generator", "") != "RankSan") return;
    if (json.at("format") != kFormat) {
      refuse(fmt::format("has format {}, and this RankSan reads format {}", json.at("format").dump(), kFormat));
    }
    if (json.at("finished") || json.at("trials").empty()) return;
    for (const auto& [part, hash] : identity_) {
      if (json.at("search").value(part, "") != hash) refuse("holds an unfinished search that differs in its " + part);
    }
    for (const Json& trial : json.at("trials")) {
      trials_.push_back(trial_from(trial));
      if (trials_.back().point > bad_end_) refuse("is damaged: a trial lies outside the search");
    }
  } catch (const Json::exception& error) {
    refuse(fmt::format("is damaged: {}", error.what()));
  }
}

void Journal::add(Trial trial) {
  trials_.push_back(std::move(trial));
  save(false);
}

void Journal::save(bool finished) const {
  const Json json = {{"format", kFormat},
                     {"generator", "RankSan"},
                     {"search", identity_},
                     {"finished", finished},
                     {"trials", reports::array_of(trials_, to_json)}};
  reports::write_file(out_, kJournalFile, reports::dump(json, 2) + '\n');
}

}  // namespace ranksan::bisect
