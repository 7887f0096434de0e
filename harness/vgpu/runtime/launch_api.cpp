// Device code cannot run here. The kernels that a program registers are remembered by name, to refuse all but the known
// ones.
#include <cuda_runtime_api.h>
#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "errors.hpp"
#include "known_kernels.hpp"

namespace ranksan::vgpu {
namespace {

struct Kernel {
  const void* host_stub;
  const char* mangled_name;
};

// libtorch registers tens of thousands at start-up, and a job launches few.
struct Kernels {
  std::mutex mutex;
  std::vector<Kernel> registered;
  std::map<const void*, std::string> names;
};

Kernels& kernels() {
  static auto& all = *new Kernels;
  return all;
}

std::string kernel_name(const void* host_stub) {
  constexpr size_t kLongestName = 200;
  const std::lock_guard lock(kernels().mutex);
  if (const auto known = kernels().names.find(host_stub); known != kernels().names.end()) return known->second;
  const auto& registered = kernels().registered;
  const auto found = std::ranges::find(registered.rbegin(), registered.rend(), host_stub, &Kernel::host_stub);
  if (found == registered.rend()) return "(unnamed)";
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(found->mangled_name, nullptr, nullptr, nullptr), &std::free);
  const std::string name = readable ? readable.get() : found->mangled_name;
  return kernels().names[host_stub] = name.size() > kLongestName ? name.substr(0, kLongestName) + "..." : name;
}

cudaError_t refuse_kernel(const void* host_stub) {
  return refuse_launch("CUDA kernel " + kernel_name(host_stub),
                       "use PyTorch's own operators in its place, or run on real GPUs");
}

cudaError_t launch_kernel(const void* host_stub, void** arguments, cudaStream_t stream) {
  bool known = true;
  const cudaError_t error = api_call([&] { known = launch_known_kernel(kernel_name(host_stub), arguments, stream); });
  return known ? error : refuse_kernel(host_stub);
}

thread_local cudaStream_t configured_stream = nullptr;

}  // namespace

extern "C" {

// What nvcc's generated code calls.
void** __cudaRegisterFatBinary(void*) {
  static void* handle = nullptr;
  return &handle;
}

void __cudaRegisterFunction(void**, const char* host_stub, char*, const char* name, int, uint3*, uint3*, dim3*, dim3*,
                            int*) {
  const std::lock_guard lock(kernels().mutex);
  kernels().registered.push_back({host_stub, name});
  // An unloaded library may have had the address.
  kernels().names.erase(host_stub);
}

void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}
void __cudaRegisterManagedVar(void**, void**, char*, const char*, int, size_t, int, int) {}
char __cudaInitModule(void**) { return 1; }
unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) {
  configured_stream = stream;
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, void* stream) {
  *static_cast<cudaStream_t*>(stream) = configured_stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* host_stub) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(host_stub));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3, dim3, void** arguments, size_t, cudaStream_t stream) {
  return launch_kernel(kernel, arguments, stream);
}

cudaError_t __cudaLaunchKernel_ptsz(cudaKernel_t kernel, dim3, dim3, void** arguments, size_t, cudaStream_t stream) {
  return launch_kernel(kernel, arguments, stream);
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t, cudaStream_t stream) {
  return launch_kernel(kernel, arguments, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3, dim3, void**, size_t, cudaStream_t) {
  return refuse_kernel(kernel);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void* kernel, void**) { return refuse_kernel(kernel); }

// Only a caller that is about to launch the kernel asks these.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void* kernel) { return refuse_kernel(kernel); }
cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int) { return refuse_kernel(kernel); }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int*, const void* kernel, int, size_t) {
  return refuse_kernel(kernel);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int*, const void* kernel, int, size_t, unsigned) {
  return refuse_kernel(kernel);
}

}  // extern "C"
}  // namespace ranksan::vgpu
