#include "harness/suite/pytest/session.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <unistd.h>

#include <iostream>
#include <map>

#include "harness/os/processes.hpp"
#include "harness/suite/pytest/outcome.hpp"
#include "harness/supervisor/hosted_job.hpp"
#include "harness/supervisor/local/instrumentation.hpp"
#include "harness/supervisor/output/live_traces.hpp"
#include "harness/trace/format/hash.hpp"
#include "harness/trace/secrets/secrets.hpp"
#include "reports/json.hpp"
#include "reports/reports.hpp"
#include "reports/test_index.hpp"

namespace ranksan::suite {
namespace {

namespace fs = std::filesystem;
using findings::RunResult;
using reports::Json;

// A quarter of a trace's ring lasts as long, at 160,000 activities in a second.
constexpr int kTickMilliseconds = 50;
constexpr const char* kTests = "tests";

fs::path folder_for(std::string name, std::uint64_t identity) {
  constexpr std::size_t kLongest = 100;
  std::ranges::replace_if(name, [](unsigned char it) { return std::isalnum(it) == 0 && it != '_'; }, '-');
  return fs::path(kTests) /
         fmt::format("{}-{:08x}", name.substr(name.size() - std::min(name.size(), kLongest)), identity >> 32);
}

void remove_last_session(const fs::path& out) {
  reports::remove_files(out);
  supervisor::remove_traces(out / "trace");
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(out / kTests, absent)) {
    reports::remove_files(entry);
    supervisor::remove_traces(entry.path() / "trace");
    rmdir(entry.path().c_str());
  }
}

std::string text_of(const RunResult& result) {
  std::string text;
  for (const auto& finding : result.findings) text += reports::finding_text(finding, reports::plain_style(result));
  for (const std::string& gap : result.gaps) text += "gap: " + reports::printable(gap) + '\n';
  return text;
}

class Session {
 public:
  Session(fs::path out, const supervisor::WatchOptions& options) : out_(std::move(out)), options_(options) {
    if (!traces_.exists()) throw std::runtime_error(traces_.why_missing());
  }

  Json greeting() const {
    const fs::path notes = supervisor::Observer::path_of(notes_.get());
    const Json variables = {{"RANKSAN_TRACE", traces_.path()},
                            {"RANKSAN_NOTES", notes},
                            {"RANKSAN_VGPU_NOTES", notes},
                            {"RANKSAN_SUPERVISOR", std::to_string(getpid())}};
    return {{"out", out_}, {"environment", variables}};
  }

  /// Empty once the host is gone.
  std::optional<Json> next_request() {
    while (std::cin.rdbuf()->in_avail() <= 0) {
      std::vector<pollfd> events = {{STDIN_FILENO, POLLIN, 0}, {host_handle_.get(), POLLIN, 0}};
      for (const int process : job_ ? job_->descriptors() : std::vector<int>()) events.push_back({process, POLLIN, 0});
      poll(events.data(), events.size(), kTickMilliseconds);
      if (events[0].revents != 0) break;
      if (events[1].revents != 0) return std::nullopt;
      if (!job_ && !fs::is_empty(traces_.path())) open_job();
      if (job_) job_->tick();
    }
    std::string line;
    return std::getline(std::cin, line) ? std::optional(Json::parse(line)) : std::nullopt;
  }

  void begin(const std::string& name) {
    name_ = trace::Secrets().mask(name);
    folder_ = folder_for(name_, trace::hash_text(name));
    began_ = trace::now();
    has_failed_ = false;
  }

  Json judge(const Test& test, bool last) {
    if (!job_) open_job();
    RunResult result = job_->conclude(last);
    const trace::Job& job = *result.job;
    const bool has_ended = job.end.has_value();
    // A job may outlive a test, and each finding is the first one's in which it shows.
    const auto key = [](const findings::Finding& it) { return Key(it.world, it.kind, it.subject); };
    RunResult news = result;
    std::erase_if(news.findings, [&](const auto& it) { return !told_.try_emplace(key(it), folder_).second; });
    // A test's report is written again after its teardown, and must keep what was found before.
    std::erase_if(result.findings, [&](const auto& it) { return told_.at(key(it)) != folder_; });
    const bool had_ranks = std::ranges::any_of(job.processes, [](const auto& it) { return it.join.has_value(); });
    const bool has_news = !news.findings.empty() || (has_ended && (had_ranks || !job.gaps.empty()));
    // The gaps of a job that goes on are told when it has ended.
    if (!has_ended) news.gaps.clear();
    const Outcome outcome = outcome_of(test, has_news ? &news : nullptr);
    Json reply = {{"failures", outcome.failures}, {"excused", outcome.excused}};
    has_failed_ |= !outcome.failures.empty() || !(test.passed || outcome.excused);
    if (has_news) {
      reply["entry"] = reports::index_entry(name_, folder_, has_failed_, result);
      reply["text"] = text_of(news) + save(result);
    }
    if (has_ended) close_job();
    return reply;
  }

 private:
  using Key = std::tuple<int, const findings::Kind*, std::string>;

  void open_job() {
    job_.emplace(traces_.path(), notes_.get(), host_, std::vector<std::string>{"pytest", name_}, began_, options_);
  }

  void close_job() {
    job_.reset();
    told_.clear();
    for (const auto& entry : fs::directory_iterator(traces_.path())) fs::remove_all(entry);
    std::ignore = ftruncate(notes_.get(), 0);
  }

  /// Returns the line that says where it is.
  std::string save(const RunResult& result) {
    try {
      reports::write_files(result, out_ / folder_);
      traces_.begin_copy(out_ / folder_ / "trace", 0);
      traces_.end_copy();
    } catch (const std::runtime_error& error) {
      return reports::printable(error.what());
    }
    return "report: " + reports::printable((out_ / folder_ / "report.html").string());
  }

  const fs::path out_;
  const supervisor::WatchOptions& options_;
  const pid_t host_ = getppid();
  const os::Descriptor host_handle_ = os::watch_process(host_);
  supervisor::LiveTraces traces_;
  const os::Descriptor notes_ = supervisor::Observer::make_notes();
  std::optional<supervisor::HostedJob> job_;
  std::map<Key, fs::path> told_;  ///< With the folder of the test in which it first showed.
  std::string name_ = "(collection)";
  fs::path folder_;
  bool has_failed_ = false;
  trace::Nanos began_ = trace::now();
};

void send(const Json& reply) { std::cout << reports::dump(reply) << '\n' << std::flush; }

}  // namespace

void host_tests(const os::Command& pytest, const supervisor::WatchOptions& options) {
  os::Command command = supervisor::instrumented(supervisor::with_parts(pytest, options), "", "/dev/null", options);
  command.environment.unset("RANKSAN_TRACE");
  command.environment.set("RANKSAN_TESTS", "1");
  os::become(command);
}

void watch_tests(const fs::path& out, bool is_first, supervisor::WatchOptions options) {
  // Otherwise the stream does not tell what it has buffered.
  std::ios::sync_with_stdio(false);
  if (is_first) remove_last_session(out);
  options.ends_stalls = true;
  Session session(fs::absolute(out), options);
  send(session.greeting());
  while (const auto request = session.next_request()) {
    if (request->contains("begin")) {
      session.begin(request->at("begin"));
    } else if (request->contains("passed")) {
      send(session.judge({request->at("passed"), request->at("expect"), request->at("allow")}, request->at("last")));
    } else if (request->contains("index")) {
      send({{"text", reports::write_index(request->at("index"), out)}});
    } else {
      return;
    }
  }
}

}  // namespace ranksan::suite
