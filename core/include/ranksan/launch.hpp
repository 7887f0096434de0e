#pragma once

#include <optional>
#include <string>

namespace ranksan {

/// What a launcher tells one rank. `Launch{}` is a job of one rank, which needs no launcher.
struct Launch {
  int rank = 0;
  int size = 1;
  /// This rank's place among the ranks of its machine, and their number if the launcher gives it.
  int local_rank = 0;
  std::optional<int> local_size;
  /// Where the ranks meet. A job of one rank needs neither.
  std::string master_address;
  int master_port = 0;
  /// True if the launcher serves the store at that address, as torchrun does. Otherwise rank 0 does.
  bool launcher_hosts_store = false;
  /// How often the launcher has restarted the job.
  int restart_count = 0;

  /// Reads torchrun's, Open MPI's or Slurm's variables, in that order of preference.
  /// Throws an Error that names a missing or malformed variable.
  static Launch from_environment();
};

}  // namespace ranksan
