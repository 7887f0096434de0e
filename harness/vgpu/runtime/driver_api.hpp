#pragma once

#include <cuda.h>

#include "errors.hpp"

namespace ranksan::vgpu {

// The driver numbers its errors as the runtime does, but keeps no last error.
template <class Body>
CUresult driver_call(Body&& body) {
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const CudaError& error) {
    return static_cast<CUresult>(error.code);
  }
}

}  // namespace ranksan::vgpu
