#include "reports/formats.hpp"
#include "reports/html/page.hpp"
#include "reports/reports.hpp"
#include "reports/wording.hpp"

namespace ranksan::reports {

std::string report_html(const RunResult& run) { return render({"run", tally(run), "{}", full_text(run)}); }

std::string report_html(const SuiteResult& suite) { return render({"suite", tally(suite), "{}", full_text(suite)}); }

}  // namespace ranksan::reports
