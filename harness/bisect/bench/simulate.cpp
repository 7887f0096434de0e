// Prints the mean runs of simulated searches, the share that was right, and the share that saw the good end fail.
#include <cstdio>
#include <string>

#include "harness/bisect/bench/simulation.hpp"

int main(int argc, char** argv) {
  if (argc != 6) {
    std::fputs("usage: bisect_simulate COMMITS RATE BACKGROUND_RATE SEARCHES SEED\n", stderr);
    return 2;
  }
  const auto score = ranksan::bisect::score_line(std::stoul(argv[1]), std::stod(argv[2]), std::stod(argv[3]),
                                                 std::stoi(argv[4]), std::stoul(argv[5]));
  std::printf("%f %f %f\n", score.mean_runs, score.right, score.good_end_failed);
}
