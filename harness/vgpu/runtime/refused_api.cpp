// Calls that virtual GPUs refuse, each with the way out. None reads its arguments, so this file leaves
// NVIDIA's prototypes out.
#include "../services.hpp"
#include "errors.hpp"

namespace ranksan::vgpu {
namespace {

constexpr const char* kNoGraphs = "turn CUDA graphs off for this run";
constexpr const char* kNoSharing = "move the tensor to the CPU before it goes to another process";
constexpr const char* kNoPools = "remove backend:cudaMallocAsync from PYTORCH_CUDA_ALLOC_CONF";
constexpr const char* kNoDeviceCode = "use PyTorch's own operators in its place, or run on real GPUs";

}  // namespace

// The runtime and the driver have the same code for "not supported".
#define REFUSE(function, what, way_out) \
  extern "C" cudaError_t function() { return refuse(what " (" #function ")", way_out); }

REFUSE(cudaStreamBeginCapture, "CUDA graph capture", kNoGraphs)
REFUSE(cudaStreamEndCapture, "CUDA graph capture", kNoGraphs)
REFUSE(cudaGraphDebugDotPrint, "a CUDA graph", kNoGraphs)
REFUSE(cudaGraphDestroy, "a CUDA graph", kNoGraphs)
REFUSE(cudaGraphExecDestroy, "a CUDA graph", kNoGraphs)
REFUSE(cudaGraphGetNodes, "a CUDA graph", kNoGraphs)
REFUSE(cudaGraphInstantiateWithFlags, "a CUDA graph", kNoGraphs)
REFUSE(cudaGraphLaunch, "a CUDA graph", kNoGraphs)
REFUSE(cudaGraphNodeGetDependencies, "a CUDA graph", kNoGraphs)

REFUSE(cudaIpcGetMemHandle, "sharing GPU memory between processes", kNoSharing)
REFUSE(cudaIpcOpenMemHandle, "sharing GPU memory between processes", kNoSharing)
REFUSE(cudaIpcCloseMemHandle, "sharing GPU memory between processes", kNoSharing)
REFUSE(cudaIpcGetEventHandle, "sharing an event between processes", kNoSharing)
REFUSE(cudaIpcOpenEventHandle, "sharing an event between processes", kNoSharing)

REFUSE(cudaDeviceGetDefaultMemPool, "the stream-ordered allocator", kNoPools)
REFUSE(cudaMallocAsync, "the stream-ordered allocator", kNoPools)
REFUSE(cudaFreeAsync, "the stream-ordered allocator", kNoPools)
REFUSE(cudaMemPoolGetAttribute, "the stream-ordered allocator", kNoPools)
REFUSE(cudaMemPoolSetAccess, "the stream-ordered allocator", kNoPools)
REFUSE(cudaMemPoolSetAttribute, "the stream-ordered allocator", kNoPools)
REFUSE(cudaMemPoolTrimTo, "the stream-ordered allocator", kNoPools)

REFUSE(cudaMallocManaged, "managed memory", "allocate with cudaMalloc")
REFUSE(cudaMemcpy2DAsync, "a pitched copy", "copy row by row, or with Tensor.copy_")
REFUSE(cudaGetSymbolAddress, "a device variable", kNoDeviceCode)
REFUSE(cudaMemcpyToSymbol, "a device variable", kNoDeviceCode)

REFUSE(cuModuleLoad, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuModuleLoadData, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuModuleLoadDataEx, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuModuleGetFunction, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuModuleUnload, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuLinkCreate_v2, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuLinkAddData_v2, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuLinkComplete, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuFuncGetAttribute, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuFuncSetAttribute, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuFuncSetCacheConfig, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuLaunchKernel, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuLaunchCooperativeKernel, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuOccupancyMaxActiveBlocksPerMultiprocessor, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuTensorMapEncodeTiled, "a kernel compiled at run time", kNoDeviceCode)
REFUSE(cuPointerGetAttribute, "a driver call", "use cudaPointerGetAttributes")

// The way in for a library that brings its own copy of the CUDA runtime, whose calls cannot be interposed.
extern "C" cudaError_t cuGetProcAddress_v2() {
  return refuse_launch("a library with a CUDA runtime of its own (cuGetProcAddress)", kNoDeviceCode);
}

// NVIDIA's math libraries would fail anyway, but without saying why. Each has its own code for "not initialized".
#define REFUSE_LIBRARY(function, name, code)              \
  extern "C" int function() {                             \
    report_unsupported("a call to " name, kNoDeviceCode); \
    return code;                                          \
  }

REFUSE_LIBRARY(cublasCreate_v2, "cuBLAS", 1)
REFUSE_LIBRARY(cusparseCreate, "cuSPARSE", 1)
REFUSE_LIBRARY(cusolverDnCreate, "cuSOLVER", 1)
REFUSE_LIBRARY(cufftCreate, "cuFFT", 7)
REFUSE_LIBRARY(cudnnCreate, "cuDNN", 1001)

}  // namespace ranksan::vgpu
