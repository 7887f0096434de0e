// Writes a large job's traces, and prints the rank and the line of its planted fault.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "harness/checks/bench/recording.hpp"

using namespace ranksan::checks::bench;

int main(int argc, char** argv) try {
  const std::map<std::string, Fault> faults = {{"none", Fault::kNone},       {"reduction", Fault::kReduction},
                                               {"shape", Fault::kShape},     {"message", Fault::kMessage},
                                               {"barrier", Fault::kBarrier}, {"cycle", Fault::kCycle},
                                               {"stall", Fault::kStall},     {"exception", Fault::kException},
                                               {"kill", Fault::kKill},       {"skipped-group", Fault::kSkippedGroup}};
  std::string folder, fault = "none";
  int ranks = 1024, collectives = 2000;
  std::uint64_t seed = 1;
  Recording how;
  CLI::App app;
  app.add_option("folder", folder)->required()->check(CLI::NonexistentPath);
  app.add_option("--ranks", ranks);
  app.add_option("--collectives", collectives);
  app.add_option("--fault", fault)->check(CLI::IsMember(faults));
  app.add_option("--seed", seed);
  app.add_flag("--by-node", how.by_node);
  app.add_flag("--every-group", how.every_group);
  CLI11_PARSE(app, argc, argv);

  const Plan plan(ranks, collectives, faults.at(fault), seed);
  record(plan, folder, how);
  fmt::print("{} {}\n", plan.culprit, static_cast<int>(kPlanted));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
