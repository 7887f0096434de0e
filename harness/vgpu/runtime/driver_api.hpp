#pragma once

#include <cuda.h>

#include "device.hpp"
#include "errors.hpp"

namespace ranksan::vgpu {

// The driver numbers its errors as the runtime does, but keeps no last error, and does not start by itself.
template <class Body>
CUresult driver_call(Body&& body) {
  try {
    require(runtime_started(), cudaErrorInitializationError);
    body();
    return CUDA_SUCCESS;
  } catch (const CudaError& error) {
    return static_cast<CUresult>(error.code);
  }
}

}  // namespace ranksan::vgpu
