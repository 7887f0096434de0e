// A bisect, and a comparison of two runs, in each format.
#pragma once

#include <filesystem>
#include <string>

#include "reports/bisect/result.hpp"
#include "reports/prose.hpp"

namespace ranksan::reports {

/// As in "97%". Never rounded up, and never certain.
std::string percent(double confidence);
/// As in "12 candidates left, confidence 40%".
std::string standing(const BisectTrial& trial, BisectResult::Form form);
std::string trial_text(const BisectTrial& trial, BisectResult::Form form);

std::string diff_headline(const RunDiff& diff);
std::string diff_text(const RunDiff& diff);
std::string diff_json(const RunDiff& diff);

/// The finding, the diff, the answer and `reproduce`.
std::string summary_text(const BisectResult& result, const std::string& reproduce, const Style& style);
std::string result_json(const BisectResult& result);
std::string report_html(const BisectResult& result);

/// Writes result.json and report.html, each whole or not at all.
void write_files(const BisectResult& result, const std::filesystem::path& out);

}  // namespace ranksan::reports
