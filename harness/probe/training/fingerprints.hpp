// Hashes of tensors. Each reads a fixed sample of a large tensor, and none makes the host wait for a GPU:
// `then` runs at once for CPU tensors, and on a background thread for GPU ones.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace ranksan::probe {

using Fingerprints = std::vector<std::uint64_t>;

/// One for each row of a batch, over all the tensors that have as many rows as the first. Returns how many.
std::int64_t fingerprint_rows(const std::vector<at::Tensor>& batch, std::int64_t most_rows,
                              std::function<void(Fingerprints)> then);
/// One for each tensor, and zero for one that cannot be read.
void fingerprint_tensors(const std::vector<at::Tensor>& tensors, std::function<void(Fingerprints)> then);
/// Does nothing unless the tensor is one floating-point number that can be read.
void read_number(const at::Tensor& tensor, std::function<void(double)> then);
/// Zero while a graph is captured on its GPU.
std::uint64_t fingerprint_generator(const at::Generator& generator);
/// Of the states of the CPU's default generator and the device's. Zero while a graph is captured.
std::uint64_t fingerprint_generators(c10::Device device);

}  // namespace ranksan::probe
