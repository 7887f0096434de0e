// The reports of a pytest session, which lead to those of its tests.
#pragma once

#include <filesystem>

#include "reports/json.hpp"
#include "reports/result.hpp"

namespace ranksan::reports {

/// The keys that every result.json begins with.
Json result_header(Verdict verdict);

/// What result.json says of one test. It is JSON already, since it travels from xdist's workers to their controller.
Json index_entry(const std::string& name, const std::filesystem::path& folder, bool failed, const RunResult& run);

/// Writes result.json and report.html, and returns the text for pytest's summary.
std::string write_index(const Json& entries, const std::filesystem::path& out);

}  // namespace ranksan::reports
