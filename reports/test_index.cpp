#include "reports/test_index.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "reports/files.hpp"
#include "reports/formats.hpp"
#include "reports/html/data.hpp"
#include "reports/html/page.hpp"
#include "reports/reports.hpp"

namespace ranksan::reports {
namespace {

std::vector<std::string> lines_of(const Json& test) {
  std::vector<std::string> lines;
  for (const Json& it : test.at("findings")) {
    lines.push_back(
        printable(fmt::format("{}[{}]: {}", it.value("severity", ""), it.value("kind", ""), it.value("message", ""))));
  }
  for (const Json& gap : test.at("gaps")) lines.push_back("gap: " + printable(gap.get<std::string>()));
  return lines;
}

// What a test that passed has found, it has expected or allowed.
Verdict verdict_of(const Json& tests) {
  const auto failed = [](const Json& it) { return !it.at("passed"); };
  if (std::ranges::any_of(tests, [&](const Json& it) { return failed(it) && it.at("verdict") == "faulty"; }))
    return Verdict::kFaulty;
  return tests.empty() || std::ranges::any_of(tests, failed) ? Verdict::kInconclusive : Verdict::kClean;
}

}  // namespace

Json index_entry(const std::string& name, const std::filesystem::path& folder, bool failed, const RunResult& run) {
  const Json result = Json::parse(result_json(run));
  Json entry = {{"name", name}, {"passed", !failed}, {"folder", folder}};
  for (const char* key : {"verdict", "findings", "gaps", "hardware"}) entry[key] = result.at(key);
  return entry;
}

std::string write_index(const Json& entries, const std::filesystem::path& out) {
  Json findings = Json::array(), rows = Json::array();
  std::string text;
  int failures = 0;
  for (const Json& test : entries) {
    const std::string name = printable(test.value("name", ""));
    const std::vector<std::string> lines = lines_of(test);
    for (const std::string& line : lines)
      text += fmt::format("{} {}: {}\n", test.at("passed") ? "passed" : "FAILED", name, line);
    rows.push_back({{"name", shown(name)},
                    {"passed", test.at("passed")},
                    {"folder", test.at("folder")},
                    {"lines", shown(lines)},
                    {"hardware", shown(test.at("hardware").value("description", ""))}});
    if (test.at("passed")) continue;
    ++failures;
    for (Json finding : test.at("findings")) {
      finding["test"] = test.at("name");
      findings.push_back(std::move(finding));
    }
  }
  const Verdict verdict = verdict_of(entries);
  const std::string tally = entries.empty()
                                ? "no test started a job"
                                : fmt::format("tests with a job: {}, of which {} failed", entries.size(), failures);
  text += fmt::format("ranksan: {}: {}\n", name(verdict), tally);

  Json result = result_header(verdict);
  result["findings"] = std::move(findings);
  result["tests"] = entries;
  write_file(out, kResultFile, dump(result, 2) + '\n');
  const Json data = {{"verdict", name(verdict)}, {"tally", tally}, {"tests", rows}};
  write_file(out, kPageFile, render({.view = "tests", .title = tally, .data = dump(data), .text = text}));
  return text + "report: " + printable((out / kPageFile.name).string());
}

}  // namespace ranksan::reports
