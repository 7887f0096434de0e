#include "known_kernels.hpp"

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Float8_e4m3fn.h>
#include <torch/headeronly/util/Float8_e5m2.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <thread>

#include "device.hpp"
#include "errors.hpp"

namespace ranksan::vgpu {
namespace {

// The clock of an A100, whose compute capability these GPUs have.
using Cycles = std::chrono::duration<int64_t, std::ratio<1, 1'410'000'000>>;

template <class Number>
bool launch_nan_check(const std::string& type, std::string_view name, void** arguments, cudaStream_t stream) {
  if (!name.ends_with("c10d::checkForNaN<" + type + ">(" + type + "*, unsigned long)")) return false;
  const std::span values(*static_cast<const Number**>(arguments[0]), *static_cast<size_t*>(arguments[1]));
  stream_for_work(stream).run([values] {
    if (std::ranges::any_of(values, [](Number it) { return std::isnan(static_cast<double>(it)); }))
      fault("TORCH_NCCL_NAN_CHECK found NaN in the input of a collective");
  });
  return true;
}

}  // namespace

bool launch_known_kernel(std::string_view name, void** arguments, cudaStream_t stream) {
  if (name == "at::cuda::(anonymous namespace)::spin_kernel(long)") {
    const Cycles time(*static_cast<int64_t*>(arguments[0]));
    stream_for_work(stream).enqueue_wait([time] { std::this_thread::sleep_for(time); });
    return true;
  }
  return launch_nan_check<float>("float", name, arguments, stream) ||
         launch_nan_check<double>("double", name, arguments, stream) ||
         launch_nan_check<c10::Half>("c10::Half", name, arguments, stream) ||
         launch_nan_check<c10::BFloat16>("c10::BFloat16", name, arguments, stream) ||
         launch_nan_check<c10::Float8_e4m3fn>("c10::Float8_e4m3fn", name, arguments, stream) ||
         launch_nan_check<c10::Float8_e5m2>("c10::Float8_e5m2", name, arguments, stream);
}

}  // namespace ranksan::vgpu
