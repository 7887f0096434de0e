// A copy on a side stream overlaps with the step before it. Nothing but an event tells the next step that its batch
// has come. Without one it trains on the last batch again, whenever the copy is slow.

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>

#include "common/program.hpp"
#include "common/toy.hpp"

using namespace scenario;

void order(c10::cuda::CUDAStream first, c10::cuda::CUDAStream second) {
  at::cuda::CUDAEvent done;
  done.record(first);
  done.block(second);
}

void train(Variant variant) {
  const ranksan::World world({.device = at::kCUDA});
  const torch::nn::Sequential net = network(world.device());
  ranksan::DistributedDataParallel model(net, world.group());
  torch::optim::SGD optimizer(net->parameters(), kLearningRate);
  const ranksan::DataLoader loader(dataset(), {.batch_size = kBatchSize});

  const c10::cuda::CUDAStream training = c10::cuda::getCurrentCUDAStream();
  const c10::cuda::CUDAStream copying = c10::cuda::getStreamFromPool();
  const at::Tensor inputs = at::randn({kBatchSize, kFeatures}).add(world.rank()).to(world.device());
  LossLog log(world);
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    for (const ranksan::Batch& batch : loader.epoch(epoch)) {
      const at::Tensor pinned = batch[0].cpu().pin_memory();
      order(training, copying);
      {
        const c10::cuda::CUDAStreamGuard guard(copying);
        inputs.copy_(pinned, /*non_blocking=*/true);
      }
      if (variant == Variant::fixed) order(copying, training);
      const at::Tensor loss = at::mse_loss(model(inputs), batch[1].to(world.device()));
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      log.add(loss);
    }
    log.print(epoch);
  }
}

int main(int argc, char** argv) { return run(argc, argv, train); }
