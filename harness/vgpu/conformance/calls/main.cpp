// Without an argument, lists the programs and the GPUs that each needs. With a name, runs that program.
#include <cupti_version.h>

#include <cstdio>
#include <cstdlib>

#include "observe.hpp"

namespace ranksan::conformance {
namespace {

// A recording is labelled with what the programs met, not with what was asked for.
const Program kMachine("machine", 0, [] {
  int count = 0, driver = 0, runtime = 0, nccl = 0;
  uint32_t cupti = 0;
  cudaDeviceProp properties{};
  if (cudaGetDeviceCount(&count) == cudaSuccess) must(cudaGetDeviceProperties(&properties, 0));
  must(cudaDriverGetVersion(&driver));
  must(cudaRuntimeGetVersion(&runtime));
  must(ncclGetVersion(&nccl));
  // Without a driver, CUPTI 13.2 overflows its stack in any call.
  if (driver != 0) must(cuptiGetVersion(&cupti));
  undefined("gpus", count);
  undefined("model", properties.name);
  undefined("driver", driver);
  undefined("runtime", runtime);
  undefined("nccl", nccl);
  undefined("cupti", static_cast<int>(cupti));
});

}  // namespace
}  // namespace ranksan::conformance

int main(int argc, char** argv) {
  const auto& programs = ranksan::conformance::Program::all();
  if (argc == 1) {
    for (const auto& [name, program] : programs) std::printf("%s\t%d\n", name.c_str(), program.gpus);
    return 0;
  }
  if (argc > 2 || !programs.contains(argv[1])) {
    std::fprintf(stderr, "give the name of one program, or nothing to list them\n");
    return 2;
  }
  // NCCL listens on a socket, even for one rank.
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_NET", "Socket", 1);
  try {
    programs.at(argv[1]).body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
