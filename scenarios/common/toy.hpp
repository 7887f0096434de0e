// The small regression problem that the C++ scenarios train on.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <cstdio>
#include <ranksan/ranksan.hpp>

namespace scenario {

constexpr int kEpochs = 3;
constexpr int64_t kFeatures = 8;
constexpr int64_t kBatchSize = 16;
constexpr double kLearningRate = 0.05;

/// Distinct rows, the same on every rank.
inline ranksan::Dataset dataset(int64_t rows = 256) {
  const at::Generator generator = at::detail::createCPUGenerator(1);
  const at::Tensor inputs = at::randn({rows, kFeatures}, generator);
  return ranksan::Dataset::from_tensors({inputs, inputs.mm(at::randn({kFeatures, 1}, generator)) / 2});
}

inline torch::nn::Sequential network(at::Device device) {
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(0);
  torch::nn::Sequential layers(torch::nn::Linear(kFeatures, 16), torch::nn::ReLU(), torch::nn::Linear(16, 1));
  layers->to(device);
  return layers;
}

/// Rank 0's mean loss for each epoch. Adding to it does not make the host wait for the GPU.
class LossLog {
 public:
  explicit LossLog(const ranksan::World& world) : prints_(world.rank() == 0) {}

  void add(const at::Tensor& loss) { losses_.push_back(loss.detach()); }

  void print(int epoch) {
    if (losses_.empty()) return;
    const auto mean = at::stack(losses_).mean().item<double>();
    losses_.clear();
    if (!prints_) return;
    std::printf("epoch %d loss %.4f\n", epoch, mean);
    std::fflush(stdout);
  }

 private:
  bool prints_;
  std::vector<at::Tensor> losses_;
};

}  // namespace scenario
