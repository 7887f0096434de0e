#include "harness/cli/commands.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "harness/compare/compare.hpp"
#include "harness/install/installation.hpp"
#include "harness/suite/pytest/session.hpp"
#include "harness/suite/suite.hpp"
#include "harness/supervisor/cluster/node.hpp"
#include "harness/supervisor/local/crash_guard.hpp"
#include "reports/reports.hpp"

namespace ranksan::cli {
namespace {

constexpr std::chrono::seconds kHookLimit{60};

template <typename Result>
int finish(const Result& result, const std::filesystem::path& out, reports::Console& console) {
  const int status = result.verdict == findings::Verdict::kClean    ? kClean
                     : result.verdict == findings::Verdict::kFaulty ? kFaulty
                                                                    : kInconclusive;
  try {
    reports::write_files(result, out);
  } catch (const std::exception& error) {
    console.notice(fmt::format("{}; the verdict was {}", error.what(), reports::name(result.verdict)));
    if constexpr (requires { result.gaps; }) {
      for (const std::string& gap : result.gaps) console.notice(gap);
    }
    return status == kClean ? kInconclusive : status;
  }
  reports::publish_to_ci(result);
  console.summary(result, out);
  return status;
}

// The finding reaches the command as data only, so nothing from the job is ever read by the shell.
void run_hook(const std::string& script, const findings::Finding& finding, const std::filesystem::path& out,
              reports::Console& console) {
  os::Command hook{{"/bin/sh", "-c", script}};
  hook.environment.set("RANKSAN_KIND", std::string(finding.kind->name));
  hook.environment.set("RANKSAN_SEVERITY", std::string(findings::name(finding.severity())));
  hook.environment.set("RANKSAN_MESSAGE", reports::printable(finding.message));
  hook.environment.set("RANKSAN_OUT", std::filesystem::absolute(out));
  try {
    const auto finished = os::run(hook, kHookLimit, reports::to_json(finding) + "\n");
    for (const std::string& line : reports::printable_lines(finished.output + finished.errors)) {
      if (!line.empty()) console.notice("--on-finding: " + line);
    }
    if (!finished.status) console.notice(fmt::format("--on-finding was ended after {} s", kHookLimit.count()));
    if (finished.status > 0) console.notice(fmt::format("--on-finding exited with status {}", *finished.status));
  } catch (const std::system_error& error) {
    console.notice(fmt::format("--on-finding: {}", error.what()));
  }
}

supervisor::Listener listener_for(const Arguments& arguments, const supervisor::OutFolder& out,
                                  reports::Console& console) {
  return {.finding =
              [&](const findings::Finding& finding) {
                console.finding(finding);
                if (!arguments.on_finding.empty()) run_hook(arguments.on_finding, finding, out.path(), console);
              },
          .notice = [&](const std::string& text) { console.notice(text); },
          .waiter = [&](const findings::Side& side) { console.side(side); }};
}

// The job may have removed the folder, and the final reports say what else is wrong with it.
void write_draft(const findings::RunResult& result, const std::filesystem::path& out) {
  try {
    if (std::filesystem::is_directory(out / "trace")) reports::write_files(result, out);
  } catch (const std::runtime_error&) {
    return;
  }
}

int finish_run(const findings::RunResult& result, const std::filesystem::path& out, reports::Console& console) {
  // The errors that the job printed at its timeouts have buried the cause.
  const auto has_timed_out = [](const trace::Process& it) { return !it.expiries.empty(); };
  if (!result.findings.empty() && result.findings.front().hangs &&
      std::ranges::any_of(result.job->processes, has_timed_out))
    console.finding(result.findings.front());
  return finish(result, out, console);
}

auto in_out_folder(const Arguments& arguments, const auto& use) {
  return arguments.out.empty() ? supervisor::in_first_free_folder(use) : use(arguments.out);
}

int finish_after_crash(const findings::RunResult& result, const Arguments& arguments, reports::Console& console) {
  try {
    return finish(result, open_out(arguments).path(), console);
  } catch (const std::exception& error) {
    console.notice(error.what());
    return kInconclusive;
  }
}

int run_node(const Arguments& arguments, const supervisor::Topology& topology, const supervisor::OutFolder& out,
             reports::Console& console) {
  reports::check_replaceable(out.path());
  const auto publish = [&](const findings::RunResult& result) {
    supervisor::Outcome outcome{finish_run(result, out.path(), console)};
    const reports::Style style = reports::plain_style(result);
    for (const findings::Finding& finding : result.findings)
      outcome.text += reports::finding_text(finding, style) + '\n';
    outcome.text += reports::summary_text(result, style);
    return outcome;
  };
  const auto repeat = [&](const supervisor::Outcome& outcome) {
    for (const std::string& line :
         reports::printable_lines(outcome.text + "  report: " + (out.path() / "report.html").string()))
      console.text(line + '\n');
  };
  return supervisor::watch_node({arguments.words}, out, topology, arguments.watch,
                                listener_for(arguments, out, console), {publish, repeat});
}

}  // namespace

supervisor::OutFolder open_out(const Arguments& arguments) {
  auto out = in_out_folder(arguments, [](const std::string& path) { return supervisor::OutFolder(path); });
  reports::check_replaceable(out.path());
  return out;
}

supervisor::OutFolder open_run_out(const Arguments& arguments) {
  auto out =
      in_out_folder(arguments, [](const std::string& path) { return supervisor::OutFolder(path, reports::own_files); });
  reports::check_replaceable(out.path());
  return out;
}

int run(const Arguments& arguments) {
  const os::Command command{arguments.words};
  // With --ranks, the whole job is here.
  const auto topology = supervisor::find_topology(command.arguments, command.environment,
                                                  arguments.watch.ranks > 0 ? 1 : arguments.nodes);
  reports::Console console(STDERR_FILENO);
  if (const auto result = supervisor::wait_after_crash(command.arguments))
    return supervisor::own_status(*result->job)
        .value_or(topology.clustered ? kInconclusive : finish_after_crash(*result, arguments, console));
  if (topology.clustered) {
    return in_out_folder(arguments, [&](const std::string& path) {
      return run_node(arguments, topology, supervisor::OutFolder(path, reports::own_files, /*shared=*/true), console);
    });
  }
  const auto out = open_run_out(arguments);
  supervisor::Listener listener = listener_for(arguments, out, console);
  listener.draft = [&](const findings::RunResult& result) { write_draft(result, out.path()); };
  const auto result = supervisor::watch(command, out, arguments.watch, listener);
  return supervisor::own_status(*result.job).value_or(finish_run(result, out.path(), console));
}

int test(const Arguments& arguments) {
  const auto scenarios = suite::find_scenarios(arguments.words, install::share_folder() / "scenarios");
  const auto out = open_out(arguments);
  reports::remove_files(out.path());
  reports::Console console(STDOUT_FILENO);
  const auto result = suite::run_suite(scenarios, out.path(), console, suite::gpu_choice_named(arguments.gpus));
  return finish(result, out.path(), console);
}

int pytest(const Arguments& arguments, const std::string& shared_out) {
  if (!arguments.words.empty()) suite::host_tests({arguments.words}, arguments.watch);
  if (shared_out.empty()) {
    suite::watch_tests(open_out(arguments).path(), /*is_first=*/true, arguments.watch);
  } else {
    suite::watch_tests(shared_out, /*is_first=*/false, arguments.watch);
  }
  return kClean;
}

int present(const findings::RunResult& result, const Arguments& arguments) {
  const auto out = open_out(arguments);
  reports::Console console(STDOUT_FILENO);
  return present(result, out.path(), console);
}

int present(const findings::RunResult& result, const std::filesystem::path& out, reports::Console& console) {
  for (const findings::Finding& finding : result.findings) console.finding(finding);
  return finish(result, out, console);
}

int report(const Arguments& arguments) {
  const auto& paths = arguments.words;
  const findings::Policy& policy = arguments.watch.policy;
  const auto comparison = paths.size() == 1 ? compare::judge_saved(paths.front(), policy) : std::nullopt;
  return present(comparison ? *comparison : supervisor::judge_saved({paths.begin(), paths.end()}, policy), arguments);
}

int explain(const Arguments& arguments) {
  if (arguments.words.empty()) {
    for (const findings::Kind* kind : checks::all_kinds()) fmt::print("{:<22}{}\n", kind->name, kind->meaning);
    return kClean;
  }
  const findings::Kind& kind = findings::kind_named(arguments.words.front(), checks::all_kinds());
  fmt::print("{}[{}]: {}\n\n{}\n\n{}\n", findings::name(kind.severity), kind.name, kind.meaning, kind.explanation,
             kind.help);
  return kClean;
}

}  // namespace ranksan::cli
