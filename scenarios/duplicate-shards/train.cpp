// A project's own loader is built from its configuration, before the ranks connect. It asks then which shard
// is its own, hears "all of the data", and shuffles with the same seed on every rank. Nothing fails: the job
// just spends every rank on one rank's gradient.

#include <torch/cuda.h>

#include "common/program.hpp"
#include "common/toy.hpp"

using namespace scenario;

ranksan::DataLoader make_loader(Variant variant) {
  ranksan::LoaderOptions options{.batch_size = kBatchSize, .seed = 42, .workers = 2};
  if (variant == Variant::bug) {
    options.shard = ranksan::Shard::current();  // Left unset, the loader asks when each epoch begins.
  }
  return ranksan::DataLoader(dataset(), options);
}

void train(Variant variant) {
  const ranksan::DataLoader loader = make_loader(variant);
  const ranksan::World world({.device = torch::cuda::device_count() > 1 ? at::kCUDA : at::kCPU});
  const torch::nn::Sequential net = network(world.device());
  ranksan::DistributedDataParallel model(net, world.group());
  torch::optim::SGD optimizer(net->parameters(), kLearningRate);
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

int main(int argc, char** argv) { return run(argc, argv, train); }
