// A trainer runs on "the current GPU" and leaves it to its launcher to select one. This launcher never
// does, so every rank takes GPU 0, and NCCL refuses to connect them in DDP's constructor.

#include <c10/cuda/CUDAFunctions.h>

#include "common/program.hpp"
#include "common/toy.hpp"

using namespace scenario;

bool cpu_job = false;

void train(Variant variant) {
  const ranksan::Launch launch = ranksan::Launch::from_environment();
  if (variant == Variant::fixed && !cpu_job) {
    c10::cuda::set_device(static_cast<at::DeviceIndex>(launch.local_rank));
  }
  // Left without a device, the World would select the right one by itself.
  const at::Device current = cpu_job ? at::kCPU : at::Device(at::kCUDA, c10::cuda::current_device());
  const ranksan::World world({.device = current, .launch = launch});

  const torch::nn::Sequential net = network(world.device());
  ranksan::DistributedDataParallel model(net, world.group());
  torch::optim::SGD optimizer(net->parameters(), kLearningRate);
  const ranksan::DataLoader loader(dataset(), {.batch_size = kBatchSize});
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
  }
}

int main(int argc, char** argv) {
  return run(argc, argv, train, {{"--cpu", &cpu_job, "Train on the CPU, where there is no device to select"}});
}
