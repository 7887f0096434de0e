// Calls that only some of the supported PyTorch versions make. Left undefined, one would reach NVIDIA's own library
// with a virtual stream or communicator. Their prototypes differ between versions, so this file leaves them out.
#include "../nccl/error.hpp"
#include "../services.hpp"
#include "errors.hpp"

namespace ranksan::vgpu {
namespace {

ncclResult_t refuse_nccl(const char* what, const char* way_out) {
  return nccl_call([&]() -> ncclResult_t { throw NcclError{ncclInvalidUsage, report_unsupported(what, way_out)}; });
}

}  // namespace

// Each label gives a symbol its name, whatever NVIDIA's headers declare under it.

// A newer PyTorch asks for the driver's error log before its first CUDA call. The virtual driver logs nothing.
cudaError_t register_log_callback(void* callback, void* data, void** handle) __asm__("cuLogsRegisterCallback");
cudaError_t register_log_callback(void* callback, void*, void** handle) {
  if (handle != nullptr) *handle = callback;
  return cudaSuccess;
}
cudaError_t unregister_log_callback() __asm__("cuLogsUnregisterCallback");
cudaError_t unregister_log_callback() { return cudaSuccess; }

#define REFUSE_NCCL(function, what, way_out)            \
  ncclResult_t refused_##function() __asm__(#function); \
  ncclResult_t refused_##function() { return refuse_nccl(what " (" #function ")", way_out); }
#define REFUSE_CONFIGURED(function) REFUSE_NCCL(function, "a collective with a configuration", "leave out its config")
#define REFUSE_ELASTIC(function) REFUSE_NCCL(function, "changing a live communicator", "run on real GPUs")
#define REFUSE_ONE_SIDED(function) \
  REFUSE_NCCL(function, "one-sided communication", "use torch.distributed's ordinary collectives")

REFUSE_CONFIGURED(ncclAllGatherConfig)
REFUSE_CONFIGURED(ncclAllReduceConfig)
REFUSE_CONFIGURED(ncclAlltoAllConfig)
REFUSE_CONFIGURED(ncclBroadcastConfig)
REFUSE_CONFIGURED(ncclGatherConfig)
REFUSE_CONFIGURED(ncclReduceConfig)
REFUSE_CONFIGURED(ncclReduceScatterConfig)

REFUSE_ELASTIC(ncclCommGetUniqueId)
REFUSE_ELASTIC(ncclCommGrow)
REFUSE_ELASTIC(ncclCommResume)
REFUSE_ELASTIC(ncclCommSuspend)
REFUSE_NCCL(ncclCommMemStats, "a communicator's memory statistics", "run on real GPUs")

REFUSE_ONE_SIDED(ncclGetLsaMultimemDevicePointer)
REFUSE_ONE_SIDED(ncclGetMultimemDeviceLeInfo)
REFUSE_ONE_SIDED(ncclGetPeerDeviceLeInfo)
REFUSE_ONE_SIDED(ncclGetPeerDevicePointer)
REFUSE_ONE_SIDED(ncclPutSignal)
REFUSE_ONE_SIDED(ncclSignal)
REFUSE_ONE_SIDED(ncclWaitSignal)
REFUSE_ONE_SIDED(ncclWinGetUserPtr)

#define REFUSE_GRAPH(function)                                                          \
  cudaError_t refused_##function() __asm__(#function);                                  \
  cudaError_t refused_##function() {                                                    \
    return refuse("a CUDA graph (" #function ")", "turn CUDA graphs off for this run"); \
  }

REFUSE_GRAPH(cudaGraphAddNode)
REFUSE_GRAPH(cudaGraphConditionalHandleCreate)
REFUSE_GRAPH(cudaGraphInstantiate)
REFUSE_GRAPH(cudaGraphRetainUserObject)
REFUSE_GRAPH(cudaStreamBeginCaptureToGraph)
REFUSE_GRAPH(cudaStreamUpdateCaptureDependencies)

}  // namespace ranksan::vgpu
