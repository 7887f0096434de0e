// DDP keeps the AccumulateGrad nodes that exist when it is built, and each remembers the stream that was
// current then. Built under a side stream, it makes every later backward cross streams.

#include <c10/cuda/CUDAGuard.h>

#include "common/program.hpp"
#include "common/toy.hpp"

using namespace scenario;

constexpr int kBatchesPerUpdate = 2;

void train(Variant variant) {
  const ranksan::World world({.device = at::kCUDA});
  const torch::nn::Sequential net = network(world.device());

  c10::cuda::OptionalCUDAStreamGuard side_stream;
  if (variant == Variant::bug) {
    c10::cuda::getCurrentCUDAStream().synchronize();
    side_stream.reset_stream(c10::cuda::getStreamFromPool());  // Only CUDA graph capture needs this.
  }
  ranksan::DistributedDataParallel model(net, world.group());
  c10::cuda::getCurrentCUDAStream().synchronize();
  side_stream.reset();

  torch::optim::SGD optimizer(net->parameters(), kLearningRate);
  const ranksan::DataLoader loader(dataset(), {.batch_size = kBatchSize});
  LossLog log(world);
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    int batches = 0;
    for (const ranksan::Batch& batch : loader.epoch(epoch)) {
      const bool accumulating = ++batches % kBatchesPerUpdate != 0;
      const auto no_sync = model.no_sync(accumulating);
      const at::Tensor loss = at::mse_loss(model(batch[0]), batch[1]);
      (loss / kBatchesPerUpdate).backward();
      log.add(loss);
      if (accumulating) continue;
      optimizer.step();
      optimizer.zero_grad();
    }
    log.print(epoch);
  }
}

int main(int argc, char** argv) { return run(argc, argv, train); }
