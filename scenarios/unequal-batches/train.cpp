// Modelled on a report that names no cause. Sanity validation reads the stream that training goes on with,
// and only rank 0 counts its steps, so the other ranks drain their streams. Rank 0's first gradients then
// have no partner, and it sticks at its first host sync, which is in the gradient scaler's step.
//
// One rank or `--sanity-steps 0` hides it. `--drop-last` does not help; `--limit-batches 4` does.

#include <limits>

#include "common/program.hpp"
#include "common/toy.hpp"

using namespace scenario;

int sanity_steps = 2;
int limit_batches = std::numeric_limits<int>::max();
bool drop_last = false;

void validate(torch::nn::Sequential net, ranksan::Epoch& stream, const ranksan::World& world) {
  const at::NoGradGuard no_grad;
  int progress_bar = 0;  // Only rank 0 has one.
  for (int step = 0; step < limit_batches && progress_bar < sanity_steps; ++step) {
    const std::optional<ranksan::Batch> batch = stream.next();
    if (!batch) break;
    const at::Tensor loss = at::mse_loss(net->forward((*batch)[0]), (*batch)[1]);
    TORCH_CHECK(loss.isfinite().item<bool>(), "the sanity check's loss is not finite");
    if (world.rank() == 0) ++progress_bar;
  }
}

void train(Variant variant) {
  const ranksan::World world;
  const torch::nn::Sequential net = network(world.device());
  ranksan::DistributedDataParallel model(net, world.group());
  torch::optim::SGD optimizer(net->parameters(), kLearningRate);
  ranksan::GradScaler scaler({.init_scale = 1024});
  const ranksan::DataLoader loader(dataset(/*rows=*/272), {.batch_size = kBatchSize, .drop_last = drop_last});
  LossLog log(world);
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    ranksan::Epoch stream = loader.epoch(epoch);
    if (epoch == 1) validate(net, stream, world);
    if (variant == Variant::fixed) stream.agree_on_batch_count(world.group());

    for (int step = 0; step < limit_batches; ++step) {
      const std::optional<ranksan::Batch> batch = stream.next();
      if (!batch) break;
      optimizer.zero_grad();
      const at::Tensor loss = [&] {
        const ranksan::Autocast autocast(world.device(), at::kHalf);
        return at::mse_loss(model((*batch)[0]), (*batch)[1]);
      }();
      scaler.scale(loss).backward();
      scaler.step(optimizer);
      scaler.update();
      log.add(loss);
    }
    world.barrier();
    log.print(epoch);
  }
}

int main(int argc, char** argv) {
  return run(argc, argv, train,
             {{"--sanity-steps", &sanity_steps, "Validation steps before training (default 2)"},
              {"--drop-last", &drop_last, "Leave out each epoch's short last batch"},
              {"--limit-batches", &limit_batches, "The most batches that a validation or an epoch takes"}});
}
