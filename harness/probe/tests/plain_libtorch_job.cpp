// A job on libtorch alone, without core, whose rank 1 dies in the way that its argument names.
#include <ATen/ops/ones.h>

#include <cstdlib>
#include <string>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

int* volatile nowhere = nullptr;

int main(int, char** argv) {
  const int rank = std::atoi(std::getenv("RANK")), size = std::atoi(std::getenv("WORLD_SIZE"));
  const auto store = c10::make_intrusive<c10d::FileStore>("store", size);
  const auto options = c10d::ProcessGroupGloo::Options::create_default();
  const auto group = c10::make_intrusive<c10d::ProcessGroup>(store, rank, size);
  group->setDefaultBackend(c10d::ProcessGroup::GLOO);
  group->setBackend(c10::kCPU, c10d::ProcessGroup::GLOO,
                    c10::make_intrusive<c10d::ProcessGroupGloo>(store, rank, size, options));

  for (int step = 0; step < 3; ++step) {
    std::vector<at::Tensor> values = {at::ones({1})};
    group->allreduce(values)->wait();
    const std::string how = rank == 1 && step == 1 ? argv[1] : "";
    if (how == "throw") throw std::runtime_error("a bad sample");
    if (how == "crash") *nowhere = 1;
    if (how == "exit") std::exit(0);
  }
}
