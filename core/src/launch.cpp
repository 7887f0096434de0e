#include "ranksan/launch.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <string_view>

#include "require.hpp"

namespace ranksan {
namespace {

using detail::require;

struct Launcher {
  const char* name;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

// Innermost first: torchrun may run under mpirun, and either inside a Slurm allocation.
constexpr std::array kLaunchers{
    Launcher{"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    Launcher{"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE"},
    Launcher{"Slurm", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", nullptr},
};
constexpr int kNoLimit = std::numeric_limits<int>::max();

std::string_view text_of(const char* variable) {
  const char* value = variable != nullptr ? std::getenv(variable) : nullptr;
  return value != nullptr ? value : "";
}

bool is_set(const char* variable) { return !text_of(variable).empty(); }

int number_in(const char* variable, int least, int most) {
  const std::string_view text = text_of(variable);
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const std::string range = most == kNoLimit ? "of at least " + std::to_string(least)
                                             : "from " + std::to_string(least) + " to " + std::to_string(most);
  require(error == std::errc() && end == text.data() + text.size() && value >= least && value <= most, variable,
          " is \"", text, "\", but must be a whole number ", range);
  return value;
}

const Launcher& find_launcher() {
  const auto* launcher = std::ranges::find_if(kLaunchers, is_set, &Launcher::rank);
  require(launcher != kLaunchers.end(),
          "none of RANK, OMPI_COMM_WORLD_RANK and SLURM_PROCID is set: start this program with "
          "`torchrun --no-python`, mpirun or srun, or give the World a Launch");
  for (const char* variable : {launcher->size, launcher->local_rank}) {
    require(is_set(variable), variable, " is not set, though ", launcher->rank, " is: ", launcher->name, " sets both");
  }
  return *launcher;
}

}  // namespace

Launch Launch::from_environment() {
  const Launcher& launcher = find_launcher();
  Launch launch;
  launch.size = number_in(launcher.size, 1, kNoLimit);
  launch.rank = number_in(launcher.rank, 0, launch.size - 1);
  if (is_set(launcher.local_size)) launch.local_size = number_in(launcher.local_size, 1, launch.size);
  launch.local_rank = number_in(launcher.local_rank, 0, launch.local_size.value_or(launch.size) - 1);
  if (launch.size == 1) return launch;

  require(is_set("MASTER_ADDR"), "MASTER_ADDR is not set: give every rank the name of rank 0's machine in it");
  require(is_set("MASTER_PORT"), "MASTER_PORT is not set: give every rank a free port of rank 0's machine in it");
  launch.master_address = text_of("MASTER_ADDR");
  launch.master_port = number_in("MASTER_PORT", 1, 65535);
  launch.launcher_hosts_store = text_of("TORCHELASTIC_USE_AGENT_STORE") == "True";
  if (is_set("TORCHELASTIC_RESTART_COUNT")) launch.restart_count = number_in("TORCHELASTIC_RESTART_COUNT", 0, kNoLimit);
  return launch;
}

}  // namespace ranksan
