#include "ranksan/launch.hpp"

#include <unistd.h>

#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "throws.hpp"

namespace ranksan {
namespace {

using Variables = std::map<std::string, std::string>;

const Variables kAddress{{"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", "29500"}};
const Variables kTorchrun{{"RANK", "5"}, {"WORLD_SIZE", "8"}, {"LOCAL_RANK", "1"}, {"LOCAL_WORLD_SIZE", "4"}};
const Variables kOpenMpi{{"OMPI_COMM_WORLD_RANK", "2"},
                         {"OMPI_COMM_WORLD_SIZE", "6"},
                         {"OMPI_COMM_WORLD_LOCAL_RANK", "2"},
                         {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"}};
const Variables kSlurm{{"SLURM_PROCID", "3"}, {"SLURM_NTASKS", "4"}, {"SLURM_LOCALID", "0"}};

// Reads an environment of these variables alone. The first value of each counts.
Launch read(const std::vector<Variables>& layers) {
  Variables merged;
  for (const Variables& layer : layers) merged.insert(layer.begin(), layer.end());
  std::vector<std::string> texts;
  for (const auto& [name, value] : merged) texts.push_back(name + "=" + value);
  std::vector<char*> entries;
  for (std::string& text : texts) entries.push_back(text.data());
  entries.push_back(nullptr);
  struct Restore {
    char** original;
    ~Restore() { environ = original; }
  } const restore{std::exchange(environ, entries.data())};
  return Launch::from_environment();
}

auto place(const Launch& launch) { return std::tuple(launch.rank, launch.size, launch.local_rank, launch.local_size); }

TEST(Launch, ReadsEachLauncherAndPrefersTheInnermost) {
  EXPECT_EQ(place(read({kSlurm, kAddress})), place({3, 4, 0}));
  EXPECT_EQ(place(read({kSlurm, kOpenMpi, kAddress})), place({2, 6, 2, 3}));
  EXPECT_EQ(place(read({kSlurm, kOpenMpi, kTorchrun, kAddress})), place({5, 8, 1, 4}));
  // Batch scripts often export WORLD_SIZE for other programs.
  EXPECT_EQ(place(read({kSlurm, kAddress, {{"WORLD_SIZE", "16"}}})), place({3, 4, 0}));
  EXPECT_EQ(place(read({{{"RANK", "0"}, {"WORLD_SIZE", "1"}, {"LOCAL_RANK", "0"}}})), place({}));

  EXPECT_FALSE(read({kTorchrun, kAddress}).launcher_hosts_store);
  const Launch elastic =
      read({kTorchrun, kAddress, {{"TORCHELASTIC_USE_AGENT_STORE", "True"}, {"TORCHELASTIC_RESTART_COUNT", "2"}}});
  EXPECT_EQ(elastic.master_address, "127.0.0.1");
  EXPECT_EQ(elastic.master_port, 29500);
  EXPECT_TRUE(elastic.launcher_hosts_store);
  EXPECT_EQ(elastic.restart_count, 2);
}

TEST(Launch, NamesEveryMissingOrMalformedVariable) {
  EXPECT_ERROR("none of RANK, OMPI_COMM_WORLD_RANK and SLURM_PROCID is set", read({}));
  for (Variables launcher : {kTorchrun, kOpenMpi, kSlurm}) {
    launcher.insert(kAddress.begin(), kAddress.end());
    for (const auto& variable : launcher) {
      const std::string& name = variable.first;
      Variables without = launcher;
      without.erase(name);
      if (!name.ends_with("LOCAL_SIZE") && name != "LOCAL_WORLD_SIZE") {
        EXPECT_ERROR(name, read({without}));
      }
      if (name == "MASTER_ADDR") continue;
      for (const std::string bad : {"x", "-1", "1.5", "2 ", "99999999999"}) {
        EXPECT_ERROR(name + " is \"" + bad + "\"", read({{{name, bad}}, launcher}));
      }
    }
  }
  EXPECT_ERROR("RANK is \"8\", but must be a whole number from 0 to 7", read({{{"RANK", "8"}}, kTorchrun, kAddress}));
  EXPECT_ERROR("LOCAL_RANK is \"4\"", read({{{"LOCAL_RANK", "4"}}, kTorchrun, kAddress}));
  EXPECT_ERROR("MASTER_PORT is \"65536\"", read({{{"MASTER_PORT", "65536"}}, kTorchrun, kAddress}));
}

}  // namespace
}  // namespace ranksan
