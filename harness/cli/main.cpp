#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "harness/cli/attach_command.hpp"
#include "harness/cli/bisect_commands.hpp"
#include "harness/cli/commands.hpp"
#include "harness/cli/compare_command.hpp"
#include "harness/cli/doctor_command.hpp"
#include "harness/supervisor/cluster/topology.hpp"
#include "harness/supervisor/local/crash_guard.hpp"
#include "reports/console.hpp"

namespace {

using namespace ranksan;

void add_out(CLI::App& command, cli::Arguments& arguments) {
  command.add_option("--out", arguments.out, "Where result.json, report.html and the traces go (default: ranksan-out)")
      ->type_name("DIR");
}

void add_policy(CLI::App& command, cli::Arguments& arguments) {
  command.add_flag("--strict", arguments.watch.policy.strict, "Count warnings as errors");
  command.add_option("--suppressions", arguments.suppressions, "Accept the findings that its KIND:PATTERN lines cover")
      ->type_name("FILE");
}

/// The counts are numbers for a run, and text for a bisect, which may put a value into them.
template <typename Count>
void add_watch_options(CLI::App& command, cli::Arguments& arguments, Count& ranks, Count& virtual_gpus,
                       const char* stall_help) {
  supervisor::WatchOptions& watch = arguments.watch;
  add_out(command, arguments);
  auto* copies =
      command.add_option("--ranks", ranks, "Start N ranks of the command, with torchrun's variables")->type_name("N");
  auto* gpus = command.add_option("--virtual-gpus", virtual_gpus, "Run on N virtual GPUs")->type_name("N");
  if constexpr (std::is_same_v<Count, int>) {
    copies->check(CLI::Range(1, supervisor::WatchOptions::kMostRanks));
    gpus->check(CLI::Range(1, supervisor::WatchOptions::kMostVirtualGpus));
  }
  command.add_option("--gpu-memory", watch.gpu_memory, "Each virtual GPU's memory, as in 512MB or 16GB")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("SIZE")
      ->check(CLI::PositiveNumber.description(""))
      ->needs(gpus);
  command.add_option("--delay-streams", watch.stream_seed, "Delay the virtual GPUs' streams, so that races do damage")
      ->type_name("SEED")
      ->check(CLI::Range(1U, UINT32_MAX).description(""))
      ->needs(gpus);
  command.add_flag_function(
      "--check-races,!--no-check-races", [&watch](std::int64_t count) { watch.check_races = count > 0; },
      "Look for races between streams (the default on virtual GPUs only)");
  command.add_flag("--share-gpu", watch.share_gpu, "Run every rank on one GPU, each as a host of its own");
  command.add_flag("--trace-kernels", watch.trace_kernels, "Record the GPUs' kernels and copies for the timeline");
  command.add_option("--stall-timeout", watch.stall_timeout, stall_help)
      ->each([&watch](const std::string&) { watch.ends_stalls = true; })
      ->type_name("SECONDS")
      ->check(CLI::Range(1.0, 1e9).description(""));
  add_policy(command, arguments);
}

CLI::Option* add_reference(CLI::App& command, cli::Arguments& arguments, const char* help) {
  auto* reference = command.add_option("--reference", arguments.reference, help)
                        ->type_name("CMD|SAVED_RUN")
                        ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; });
  command.add_option("--steps", arguments.steps, "End each run after N optimizer steps")
      ->type_name("N")
      ->check(CLI::Range(1, INT32_MAX).description(""))
      ->needs(reference);
  return reference;
}

CLI::App* add_compare(CLI::App& app, cli::Arguments& arguments) {
  auto* command = app.add_subcommand(
      "compare", "Find where a job's numbers leave a reference's: ranksan compare --reference 'CMD' -- CMD...");
  add_reference(*command, arguments,
                "A shell command for the same training, or the --out folder of an earlier comparison")
      ->required();
  add_watch_options(*command, arguments, arguments.watch.ranks, arguments.watch.virtual_gpus,
                    "End a run whose ranks have waited for this long (default: 300)");
  command->footer(
      "Exit status: 0 they agree, 1 an error finding, 2 wrong use or set-up, 3 they could not be compared.");
  return command->allow_extras();
}

CLI::App* add_bisect(CLI::App& app, cli::Arguments& arguments, bisect::Request& request) {
  auto* command = app.add_subcommand(
      "bisect", "Find the commit, value or options that make a job fail: ranksan bisect [OPTIONS] -- CMD...");
  const auto add_text = [&](const char* flag, std::optional<std::string>& text, const char* help) {
    return command->add_option_function<std::string>(flag, [&text](const std::string& given) { text = given; }, help);
  };
  add_text("--good", request.good, "A commit without the failure")->type_name("REV");
  add_text("--bad", request.bad, "A later commit with it")->type_name("REV");
  add_text("--values", request.values, "An ordered list, from good to bad, put in for {}")->type_name("A,B,C");
  command->add_option("--option", request.options, "A difference between a good and a bad set-up, put in for {NAME}")
      ->type_name("NAME=GOOD:BAD");
  command->add_option("--build", request.build, "Run this shell command first, and skip the trial if it fails")
      ->type_name("CMD");
  command->add_option("--confidence", request.certainty.confidence, "How sure the answer must be (default: 0.95)")
      ->type_name("P");
  command
      ->add_option("--min-rate", request.certainty.min_rate,
                   "The least share of runs in which the failure may show; 1 if it is steady (default: 0.1)")
      ->type_name("P");
  command->add_option("--max-runs", request.max_runs, "Stop after N trials in all (default: 1000)")->type_name("N");
  add_reference(*command, arguments,
                "Compare each trial with this command as run at the good end, or with a saved comparison's");
  command->add_flag("--restart", request.restart, "Discard an unfinished search in --out instead of resuming it");
  add_watch_options(*command, arguments, request.ranks, request.virtual_gpus,
                    "End a trial whose ranks have waited for this long (default: 300)");
  command->footer("Exit status: 0 an answer, 2 wrong use or unconfirmed ends, 3 no answer yet, or a range.");
  return command->allow_extras();
}

void require_job(const CLI::App& command, const cli::Arguments& arguments, const std::string& example) {
  if (const auto extras = command.remaining(); !extras.empty() || arguments.words.empty()) {
    throw std::invalid_argument(
        (extras.empty() ? "" : "\"" + extras.front() + "\" is not an option of " + command.get_name() + ". ") +
        "Put the job's command after --, as in: ranksan " + example + " -- torchrun train.py");
  }
}

// CLI11 would split an argument such as "[a,b]", so the job's command never passes through it.
std::vector<std::string> take_job_command(int& argc, char** argv) {
  char** const end = argv + argc;
  char** const dashes = std::find(argv, end, std::string_view("--"));
  argc = static_cast<int>(dashes - argv);
  return {dashes == end ? end : dashes + 1, end};
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("A sanitizer for distributed PyTorch training.", "ranksan");
  app.set_version_flag("--version", "ranksan " RANKSAN_VERSION);
  app.footer("Exit status: 0 clean, 1 an error finding, 2 wrong use or set-up, 3 inconclusive.");
  app.require_subcommand(1);
  cli::Arguments arguments;

  auto* run = app.add_subcommand("run", "Watch a job: ranksan run [OPTIONS] -- CMD...");
  add_watch_options(*run, arguments, arguments.watch.ranks, arguments.watch.virtual_gpus,
                    "End the job when its ranks have waited for this long (default: warn after 300, and let it run)");
  run->add_flag("--no-kill{false}", arguments.watch.kill, "Only observe, even a job that is stuck for good")
      ->disable_flag_override();
  run->add_option("--on-finding", arguments.on_finding,
                  "Run this shell command for each finding, with its JSON as input")
      ->type_name("CMD");
  run->add_option("--nodes", arguments.nodes,
                  "How many ranksans watch the job (default: as its launcher or Slurm says)")
      ->type_name("N")
      ->check(CLI::Range(1, supervisor::Topology::kMostNodes))
      ->excludes("--ranks");
  run->footer(
      "Exit status: 0 clean, 1 an error finding, 2 wrong use or set-up, 3 inconclusive, or the job's own from 4 to "
      "125.");
  run->allow_extras();

  auto* test = app.add_subcommand("test", "Run scenarios: each bug must be found, and each fix must be clean");
  add_out(*test, arguments);
  test->add_option("--gpus", arguments.gpus, "auto: real GPUs where there are enough, and virtual ones otherwise")
      ->check(CLI::IsMember({"auto", "real", "virtual"}));
  test->add_option("scenarios", arguments.words, "Names or folders (default: the built-in suite)");

  auto* compare = add_compare(app, arguments);

  bisect::Request request;
  auto* search = add_bisect(app, arguments, request);

  bool as_json = false;
  auto* diff = app.add_subcommand("diff", "Show the first collective at which two runs part");
  diff->add_option("runs", arguments.words, "The --out folders of the good run and the bad one")
      ->type_name("GOOD_RUN BAD_RUN");
  diff->add_flag("--json", as_json, "Print JSON");
  diff->footer("Exit status: 0 the same collectives, 1 the runs part, 2 wrong use, 3 they cannot be compared.");

  auto* report = app.add_subcommand("report", "Judge a saved run again, or Flight Recorder dumps");
  add_out(*report, arguments);
  add_policy(*report, arguments);
  report->add_option("paths", arguments.words, "The run's --out folder, each node's, its traces, or dumps");

  cli::AttachRequest target;
  auto* attach = app.add_subcommand("attach", "Name the odd rank out in a job that already hangs");
  add_out(*attach, arguments);
  add_policy(*attach, arguments);
  attach->add_option("pid", target.pid, "The launcher's pid")->required()->check(CLI::PositiveNumber.description(""));
  attach->add_option("--seconds", target.seconds, "How long to watch for movement (default: 3)")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.5, 86400.0).description(""));

  auto* explain = app.add_subcommand("explain", "Explain a kind of finding, or list the kinds");
  explain->add_option("kind", arguments.words, "As in uneven-batches")->expected(0, 1);

  auto* doctor = app.add_subcommand("doctor", "Say what this machine has and lacks, and what to do about each lack");
  doctor->add_flag("--json", as_json, "Print JSON");
  doctor->footer("Exit status: 0 jobs can be watched here, perhaps within limits; 2 none can.");

  // Only the pytest plug-in runs this: with a command to become pytest, and without one to watch its tests.
  std::string shared_out;
  auto* pytest = app.add_subcommand("pytest")->group("");
  add_watch_options(*pytest, arguments, arguments.watch.ranks, arguments.watch.virtual_gpus, "");
  pytest->remove_option(pytest->get_option("--ranks"));
  pytest->add_option("--shared-out", shared_out);

  const auto after_dashes = take_job_command(argc, argv);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? cli::kClean : cli::kWrongUse;
  }
  arguments.words.insert(arguments.words.end(), after_dashes.begin(), after_dashes.end());
  if (!arguments.suppressions.empty())
    arguments.watch.policy.suppressions = findings::Suppressions::read(arguments.suppressions, checks::all_kinds());

  if (*run) {
    require_job(*run, arguments, "run");
    supervisor::guard_against_crashes(argv);
    return cli::run(arguments);
  }
  if (*compare) {
    require_job(*compare, arguments, "compare --reference 'python train.py'");
    return cli::run_comparison(arguments);
  }
  if (*search) {
    require_job(*search, arguments, "bisect --good v1.0 --bad HEAD");
    return cli::search(arguments, request);
  }
  if (*pytest) return cli::pytest(arguments, shared_out);
  if (*doctor) return cli::doctor(as_json);
  if (*attach) return cli::attach(arguments, target);
  if (*diff) return cli::diff(arguments, as_json);
  if (*report && arguments.words.empty())
    throw std::invalid_argument("give the --out folder of a run, as in: ranksan report ranksan-out");
  return *test ? cli::test(arguments) : *report ? cli::report(arguments) : cli::explain(arguments);
}

}  // namespace

int main(int argc, char** argv) {
  // The job must be ended and the report written even if nobody reads this program's output. Unlike
  // an ignored signal, a blocked one is not passed on to the job.
  sigset_t pipe;
  sigemptyset(&pipe);
  sigaddset(&pipe, SIGPIPE);
  sigprocmask(SIG_BLOCK, &pipe, nullptr);
  try {
    return parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    reports::Console(STDERR_FILENO).notice(error.what());
    return cli::kWrongUse;
  }
}
