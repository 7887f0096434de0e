// An operator as virtual GPUs run it: by CUDA's rules, with the CPU's arithmetic.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <bitset>
#include <optional>

namespace ranksan::vgpu {

using Arguments = c10::ArrayRef<c10::IValue>;

// Drops the calling thread's warnings for as long as it lives.
class WithoutWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

class HostOperator {
 public:
  // `cpu_key` picks the CPU kernel. `substitute` stands in for one that is missing or does less than CUDA's.
  explicit HostOperator(const c10::OperatorHandle& handle, c10::DispatchKey cpu_key = c10::DispatchKey::CPU,
                        std::optional<c10::KernelFunction> substitute = {});

  // The operator's CUDA kernel.
  void call(torch::jit::Stack& stack) const;

  // Computes on CPU tensors, on the calling thread.
  void compute(torch::jit::Stack& stack) const;

  bool writes(size_t argument) const { return written_[argument]; }
  bool is_substituted() const { return substitute_.has_value(); }
  // Whether the values of floating-point arguments, like a learning rate, cannot change any shape.
  bool shapes_ignore_floats() const { return shapes_ignore_floats_; }

  const c10::OperatorHandle handle;

 private:
  std::optional<c10::Device> common_device(Arguments arguments) const;
  [[noreturn]] void refuse_devices(size_t argument, c10::Device expected, c10::Device found) const;
  bool needs_data_on_host(Arguments arguments) const;
  void run_now(torch::jit::Stack& stack, c10::Device device) const;
  void compute_widened(torch::jit::Stack& stack) const;
  void call_cpu_kernel(torch::jit::Stack& stack) const;

  const c10::DispatchKey cpu_key_;
  const std::optional<c10::KernelFunction> substitute_;
  const size_t arity_;
  std::bitset<64> written_;
  std::bitset<64> allowed_on_cpu_;
  std::optional<size_t> generator_;
  std::optional<size_t> device_;
  bool is_foreach_;
  bool data_dependent_;
  bool shapes_ignore_floats_;
};

// Queues the call behind the stream's other work and leaves its results, not yet computed, on the stack.
// False, with nothing changed, if their shapes cannot be had without the data.
bool try_enqueue(const HostOperator& op, torch::jit::Stack& stack, c10::Device device);

// A CPU generator for one operator, drawn from the given CUDA generator or else the device's, which it advances.
at::Generator draw_host_generator(const c10::IValue& given, c10::Device device);

}  // namespace ranksan::vgpu
