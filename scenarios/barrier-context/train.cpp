// A barrier dispatches on a dummy tensor. If that tensor's device has no index, it lands on the thread's
// current GPU, which is GPU 0 until the thread selects another. So every other rank opens a context there.

#include <ATen/DeviceAccelerator.h>

#include <future>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "common/program.hpp"
#include "common/toy.hpp"

using namespace scenario;

// Runs on a thread that has selected no device, as a checkpoint writer would.
void wait_for_all_ranks(const ranksan::World& world, Variant variant) {
  const at::DeviceType accelerator = at::getAccelerator(/*checked=*/true).value();  // Asking opens no context.
  if (variant == Variant::bug) {
    const auto& group = world.group().process_group();
    group->barrier({.device = at::Device(accelerator)})->wait();
  } else {
    world.barrier();  // Names the device that the group is bound to.
  }
}

void train(Variant variant) {
  const ranksan::World world({.device = at::kCUDA});
  const torch::nn::Sequential net = network(world.device());
  ranksan::DistributedDataParallel model(net, world.group());
  torch::optim::SGD optimizer(net->parameters(), kLearningRate);
  const ranksan::DataLoader loader(dataset(), {.batch_size = kBatchSize, .workers = 1});
  LossLog log(world);
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    for (const ranksan::Batch& batch : loader.epoch(epoch)) {
      optimizer.zero_grad();
      const at::Tensor loss = at::mse_loss(model(batch[0]), batch[1]);
      loss.backward();
      optimizer.step();
      log.add(loss);
    }
    log.print(epoch);
    std::async(std::launch::async, wait_for_all_ranks, std::cref(world), variant).get();
  }
}

int main(int argc, char** argv) { return run(argc, argv, train); }
