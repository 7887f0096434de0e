// Device memory is host memory, so a CPU kernel can work on a GPU tensor through a CPU tensor at the same address.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include <vector>

namespace ranksan::vgpu {

// Both reach into lists, and pass over undefined tensors.
void for_each_tensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit);
void replace_tensors(c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> replace);

// A tensor with the dtype, shape and lazy flags of `model`, on `storage` and its device.
at::Tensor tensor_like(const at::Tensor& model, c10::Storage storage, int64_t storage_offset);

// A CPU tensor on a GPU tensor's memory. Like a kernel's pointer, it does not keep that memory alive.
at::Tensor host_alias(const at::Tensor& tensor);

// The aliases of one call. A tensor or storage that occurs twice gets one alias, since kernels compare them.
class Aliases {
 public:
  at::Tensor to_host(const at::Tensor& tensor, bool written = false);
  // Passes on the kernel's changes to the shapes and storages of the arguments that it wrote.
  void write_back();
  // Turns a kernel's result into a GPU tensor, if possible without a copy.
  at::Tensor to_device(const at::Tensor& result, c10::Device device);

 private:
  struct Pair {
    at::Tensor device;
    at::Tensor host;
    bool written = false;
  };

  c10::SmallVector<Pair, 6> dense_;
  std::vector<Pair> with_parts_;
};

// In this scope, the thread's CPU tensors get their memory from the current GPU's caching allocator.
// That is how results count in the memory statistics and against the GPU's size.
class AllocateOnDevice {
 public:
  AllocateOnDevice();
  AllocateOnDevice(const AllocateOnDevice&) = delete;
  ~AllocateOnDevice();

  static void install();

 private:
  bool before_;
};

}  // namespace ranksan::vgpu
