// The processes under a launcher that may be ranks, as far as /proc tells.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ranksan::attach {

struct Candidate {
  pid_t pid = 0;
  bool joined = false;                           ///< It has the threads of a process group.
  std::map<std::string, std::string> variables;  ///< As it was started with them.
  std::vector<pid_t> workers;

  std::optional<int> number(const std::string& variable) const;
  /// Whether a launcher gave it a rank.
  bool has_rank() const;
};

/// A variable that holds a process's rank, and the one that holds the number of ranks.
struct RankVariable {
  const char* rank;
  const char* size;
};
inline constexpr RankVariable kRankVariables[] = {{"RANK", "WORLD_SIZE"},
                                                  {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                                  {"PMI_RANK", "PMI_SIZE"},
                                                  {"SLURM_PROCID", "SLURM_NTASKS"},
                                                  {"LOCAL_RANK", "WORLD_SIZE"}};

/// In the order in which they started. `root` may be one itself. Throws std::runtime_error if it is no process, or is
/// not this user's to look into.
std::vector<Candidate> find_candidates(pid_t root);

}  // namespace ranksan::attach
