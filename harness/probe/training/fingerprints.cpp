#include "harness/probe/training/fingerprints.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cstring>

#include "harness/probe/cuda/fingerprints.hpp"
#include "harness/probe/training/own_operators.hpp"
#include "harness/trace/format/hash.hpp"

namespace ranksan::probe {
namespace {

// A row is known by 512 of its elements. Runs spread over it miss fewer differences than one block would, and 16
// floats are one cache line.
constexpr std::int64_t kRuns = 32;
constexpr std::int64_t kRunLength = 16;

/// Evenly spaced runs of elements from each row of a tensor whose rows are dense in memory.
struct Patch {
  at::Tensor tensor;
  std::size_t first_result;
  std::array<std::int64_t, 3> sizes;  ///< Rows, runs, elements.
  std::array<std::int64_t, 3> strides;
  std::size_t element_size;

  Patch(at::Tensor source, std::size_t result, std::int64_t rows, std::int64_t row_stride, std::int64_t row_length)
      : tensor(std::move(source)), first_result(result), element_size(tensor.element_size()) {
    const bool whole = row_length <= kRuns * kRunLength;
    sizes = {rows, whole ? 1 : kRuns, whole ? row_length : kRunLength};
    strides = {row_stride, (row_length - sizes[2]) / (kRuns - 1), 1};
  }

  std::size_t run_bytes() const { return sizes[2] * element_size; }
  std::size_t row_bytes() const { return sizes[1] * run_bytes(); }
};

// The probe's operators would become part of the job's graph.
bool any_being_captured(const std::vector<at::Tensor>& tensors) {
  const auto on_gpu = std::ranges::find_if(tensors, [](const at::Tensor& it) { return it.defined() && it.is_cuda(); });
  return on_gpu != tensors.end() && is_being_captured(on_gpu->device());
}

// A view of evenly spaced elements of each row, few enough to copy. An expanded mask has far more elements than memory.
at::Tensor sparse_view(const at::Tensor& tensor, std::int64_t rows) {
  std::vector<std::int64_t> sizes = tensor.sizes().vec(), strides = tensor.strides().vec();
  sizes[0] = rows;
  for (std::size_t i = 1; i < sizes.size(); ++i) {
    if (strides[i] == 0) sizes[i] = 1;
  }
  while (c10::multiply_integers(sizes.begin() + 1, sizes.end()) > kRuns * kRunLength) {
    const auto longest = std::max_element(sizes.begin() + 1, sizes.end());
    *longest = (*longest + 1) / 2;
    strides[longest - sizes.begin()] *= 2;
  }
  return tensor.as_strided(sizes, strides);
}

// A sum, so that the result does not depend on which of a batch's tensors were on a GPU.
void add_row(Fingerprints& results, std::size_t index, std::size_t salt, const std::byte* row, std::size_t size) {
  results[index] += trace::hash_bytes(row, size, salt);
}

void read_from_host(const Patch& patch, std::size_t salt, Fingerprints& results) {
  const auto* data = static_cast<const std::byte*>(patch.tensor.const_data_ptr());
  std::vector<std::byte> sample(patch.row_bytes());
  for (std::int64_t row = 0; row < patch.sizes[0]; ++row) {
    for (std::int64_t run = 0; run < patch.sizes[1]; ++run) {
      const std::int64_t element = row * patch.strides[0] + run * patch.strides[1];
      std::byte* to = &sample[run * patch.run_bytes()];
      const std::byte* from = data + element * patch.element_size;
      // With a constant size this is a few moves, and no call.
      constexpr std::size_t kFloatRun = kRunLength * sizeof(float);
      patch.run_bytes() == kFloatRun ? std::memcpy(to, from, kFloatRun) : std::memcpy(to, from, patch.run_bytes());
    }
    add_row(results, patch.first_result + row, salt, sample.data(), sample.size());
  }
}

void read(std::vector<Patch> patches, std::size_t count, std::function<void(Fingerprints)> then) {
  Fingerprints results(count);
  std::vector<std::size_t> on_gpu;
  for (std::size_t i = 0; i < patches.size(); ++i) {
    if (patches[i].tensor.is_cpu()) {
      read_from_host(patches[i], i, results);
    } else if (on_gpu.empty() || patches[i].tensor.device() == patches[on_gpu[0]].tensor.device()) {
      on_gpu.push_back(i);
    }
  }
  if (on_gpu.empty()) return then(std::move(results));

  std::vector<at::Tensor> pieces;
  for (const std::size_t i : on_gpu) {
    const at::Tensor sample = patches[i].tensor.as_strided(patches[i].sizes, patches[i].strides).contiguous();
    pieces.push_back(sample.as_strided({sample.numel()}, {1}).view(at::kByte));
  }
  for (Patch& patch : patches) patch.tensor.reset();
  read_from_gpu(at::cat(pieces), [=](const std::byte* bytes) mutable {
    for (const std::size_t i : on_gpu) {
      for (std::int64_t row = 0; row < patches[i].sizes[0]; ++row, bytes += patches[i].row_bytes()) {
        add_row(results, patches[i].first_result + row, i, bytes, patches[i].row_bytes());
      }
    }
    then(std::move(results));
  });
}

}  // namespace

std::int64_t fingerprint_rows(const std::vector<at::Tensor>& batch, std::int64_t most_rows,
                              std::function<void(Fingerprints)> then) {
  const PlainDispatch plain;
  if (any_being_captured(batch)) return 0;
  std::vector<Patch> patches;
  std::int64_t batch_size = 0;
  for (const at::Tensor& tensor : batch) {
    if (!is_readable(tensor) || tensor.dim() == 0) continue;
    if (batch_size == 0) batch_size = tensor.size(0);
    if (tensor.size(0) != batch_size) continue;
    const std::int64_t rows = std::min(batch_size, most_rows);
    const bool dense = tensor.is_contiguous() || tensor.select(0, 0).is_non_overlapping_and_dense();
    const at::Tensor source = dense ? tensor : sparse_view(tensor, rows).contiguous();
    patches.emplace_back(source, 0, rows, source.stride(0), source.numel() / source.size(0));
  }
  const std::int64_t rows = std::min(batch_size, most_rows);
  if (rows > 0) read(std::move(patches), rows, std::move(then));
  return rows;
}

void fingerprint_tensors(const std::vector<at::Tensor>& tensors, std::function<void(Fingerprints)> then) {
  const PlainDispatch plain;
  if (any_being_captured(tensors)) return;
  std::vector<Patch> patches;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (is_readable(tensors[i]) && tensors[i].is_non_overlapping_and_dense()) {
      patches.emplace_back(tensors[i], i, 1, 0, tensors[i].numel());
    }
  }
  read(std::move(patches), tensors.size(), std::move(then));
}

void read_number(const at::Tensor& tensor, std::function<void(double)> then) {
  const PlainDispatch plain;
  if (!is_readable(tensor) || tensor.numel() != 1 || any_being_captured({tensor})) return;
  const auto convert = [type = tensor.scalar_type(), then = std::move(then)](const void* bytes) {
    if (type == at::kDouble) then(*static_cast<const double*>(bytes));
    if (type == at::kFloat) then(*static_cast<const float*>(bytes));
    if (type == at::kHalf) then(*static_cast<const c10::Half*>(bytes));
    if (type == at::kBFloat16) then(*static_cast<const c10::BFloat16*>(bytes));
  };
  tensor.is_cpu() ? convert(tensor.const_data_ptr()) : read_from_gpu(tensor, convert);
}

// Without its lock: a thread that draws holds that for its whole kernel, and a torn state only looks like a draw.
std::uint64_t fingerprint_generator(const at::Generator& generator) {
  if (generator.device().is_cpu()) {
    const auto state = generator.get<at::CPUGeneratorImpl>()->engine().data();
    return trace::hash_of(state.seed_, state.left_, state.state_[0]);
  }
  const OwnCudaCalls own;
  if (!generator.device().is_cuda() || is_being_captured(generator.device())) return 0;
  return trace::hash_of(generator.current_seed(), generator.get_offset());
}

std::uint64_t fingerprint_generators(c10::Device device) {
  const std::uint64_t on_host = fingerprint_generator(at::detail::getDefaultCPUGenerator());
  if (!device.is_cuda()) return on_host;
  const std::uint64_t on_gpu = fingerprint_generator(at::globalContext().defaultGenerator(device));
  return on_gpu != 0 ? trace::hash_of(on_host, on_gpu) : 0;
}

}  // namespace ranksan::probe
