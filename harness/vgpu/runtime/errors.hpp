// CUDA's error model. Inside the library errors are exceptions; `api_call` turns them into codes.
#pragma once

#include <driver_types.h>

#include <string>
#include <string_view>

namespace ranksan::vgpu {

struct CudaError {
  cudaError_t code;
};

inline void require(bool condition, cudaError_t otherwise = cudaErrorInvalidValue) {
  if (!condition) throw CudaError{otherwise};
}

// Where a call puts its answer.
template <class Value>
Value& output(Value* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

cudaError_t set_last_error(cudaError_t code);

template <class Body>
cudaError_t api_call(Body&& body) {
  try {
    body();
    return cudaSuccess;
  } catch (const CudaError& error) {
    return set_last_error(error.code);
  }
}

// Fails a call that virtual GPUs cannot serve; cudaGetErrorString then gives the name and the way out.
cudaError_t refuse(std::string_view what, std::string_view way_out);

// Like `refuse`. Few callers check a launch, so unless cudaGetLastError collects the error, the next
// synchronization fails with it: nobody may read the output of a kernel that never ran.
cudaError_t refuse_launch(std::string_view what, std::string_view way_out);

// Queued work failed. Like a device-side assertion, this fails every later synchronization.
void fault(const std::string& message);

// Throws what a synchronization must report.
void check_deferred_errors();

bool is_known_error(cudaError_t code);
const char* describe_error(cudaError_t code);

}  // namespace ranksan::vgpu
