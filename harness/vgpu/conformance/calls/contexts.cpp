// Which calls open a context, on which GPU, and for which thread.
#include "observe.hpp"

namespace ranksan::conformance {
namespace {

enum class Opens { kYes, kNo, kUndefined };

Program first_call(const std::string& name, Opens opens, const char* source, const std::function<void()>& call) {
  return {"context/" + name, 1, [=] {
            call();
            if (opens == Opens::kUndefined) return undefined("opens a context", has_context(0));
            defined("opens a context", has_context(0), opens == Opens::kYes, source);
          }};
}

int number = 0;
size_t bytes = 0;
cudaDeviceProp properties;
cudaPointerAttributes attributes;
cudaStreamCaptureStatus capture_status;
cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeRelaxed;
ncclUniqueId id;

#define FIRST_CALL(opens, source, function, ...) \
  first_call(#function, Opens::opens, source, [] { must(function(__VA_ARGS__)); })

const Program kFirstCalls[] = {
    FIRST_CALL(kNo, source::kPyTorch, cudaGetDeviceCount, &number),
    FIRST_CALL(kNo, source::kPyTorch, cudaGetDevice, &number),
    FIRST_CALL(kNo, source::kPyTorch, cudaGetDeviceProperties, &properties, 0),
    FIRST_CALL(kNo, source::kGuide, cudaDriverGetVersion, &number),
    FIRST_CALL(kNo, source::kGuide, cudaGetLastError),
    FIRST_CALL(kNo, source::kNccl, ncclGetUniqueId, &id),
    FIRST_CALL(kYes, source::kRuntime, cudaSetDevice, 0),
    FIRST_CALL(kYes, source::kRuntime, cudaInitDevice, 0, 0, 0),
    FIRST_CALL(kYes, source::kRuntime, cudaDeviceSynchronize),
    FIRST_CALL(kYes, source::kRuntime, cudaMemGetInfo, &bytes, &bytes),
    FIRST_CALL(kYes, source::kRuntime, cudaDeviceGetStreamPriorityRange, &number, &number),
    FIRST_CALL(kYes, source::kNccl, cudaFree, nullptr),
    FIRST_CALL(kYes, source::kPyTorch, cudaStreamIsCapturing, nullptr, &capture_status),
    FIRST_CALL(kYes, source::kPyTorch, cudaThreadExchangeStreamCaptureMode, &capture_mode),
    FIRST_CALL(kUndefined, "", cudaDeviceGetAttribute, &number, cudaDevAttrWarpSize, 0),
    FIRST_CALL(kUndefined, "", cudaPointerGetAttributes, &attributes, &number),
    FIRST_CALL(kUndefined, "", cudaStreamQuery, nullptr),
    first_call("cudaMalloc", Opens::kYes, source::kRuntime, [] { device_ints(1); }),
    first_call("cudaMallocHost", Opens::kYes, source::kRuntime, [] { pinned_ints(1); }),
    first_call("cudaStreamCreate", Opens::kYes, source::kRuntime, [] { new_stream(); }),
    first_call("cudaEventCreate", Opens::kYes, source::kRuntime, [] { new_event(); }),
};

CUcontext bound_context() {
  CUcontext context = nullptr;
  must(DRIVER(cuCtxGetCurrent)(&context));
  return context;
}

const Program kThreads("context/threads", 1, [] {
  CUcontext primary = nullptr;
  defined("a driver call before cuInit", DRIVER(cuCtxGetCurrent)(&primary), CUDA_ERROR_NOT_INITIALIZED,
          source::kDriver);
  must(DRIVER(cuInit)(0));
  must(DRIVER(cuDevicePrimaryCtxRetain)(&primary, 0));
  defined("cuDevicePrimaryCtxRetain opens it", has_context(0), true, source::kDriver);
  defined("cuDevicePrimaryCtxRetain binds it", bound_context() != nullptr, false, source::kDriver);
  must(cudaInitDevice(0, 0, 0));
  defined("cudaInitDevice binds it", bound_context() != nullptr, false, source::kRuntime);
  must(cudaSetDevice(0));
  defined("cudaSetDevice binds it", bound_context() == primary, true, source::kRuntime);
  const cudaEvent_t event = new_event();

  on_new_thread([&] {
    defined("a new thread has one", bound_context() != nullptr, false, source::kDriver);
    must(cudaGetDevice(&number));
    undefined("cudaGetDevice binds it", bound_context() != nullptr);
    must(cudaEventQuery(event));
    undefined("cudaEventQuery binds it", bound_context() != nullptr);
    new_stream();
    defined("cudaStreamCreate binds it", bound_context() == primary, true, source::kRuntime);
    must(DRIVER(cuCtxSetCurrent)(nullptr));
    defined("a thread has one after cuCtxSetCurrent(NULL)", bound_context() != nullptr, false, source::kDriver);
  });
});

const Program kSecondGpu("context/second-gpu", 2, [] {
  must(cudaSetDevice(1));
  const cudaStream_t stream = new_stream();
  const cudaEvent_t event = new_event();
  must(cudaEventRecord(event, stream));
  must(cudaStreamSynchronize(stream));
  defined("work on GPU 1 opens a context on GPU 0", has_context(0), false, source::kRuntime);
  on_new_thread([&] {
    must(cudaGetDevice(&number));
    defined("a new thread's device", number, 0, source::kGuide);
    must(cudaEventQuery(event));
    undefined("its query of GPU 1's event opens a context on GPU 0", has_context(0));
    const cudaEvent_t other = new_event();
    defined("its own event opens a context on GPU 0", has_context(0), true, source::kRuntime);
    defined("recording on another GPU's stream fails", cudaEventRecord(other, stream) != cudaSuccess, true,
            source::kGuide);
    defined("waiting for another GPU's event", cudaStreamWaitEvent(nullptr, event, 0), cudaSuccess, source::kRuntime);
  });
});

// NCCL puts the caller's device back with cudaSetDevice, which opens a context there.
const Program kInitAll("context/nccl-init-all", 2, [] {
  ncclComm_t communicator = nullptr;
  const int device = 1;
  must(ncclCommInitAll(&communicator, 1, &device));
  defined("a communicator on GPU 1 opens a context on the caller's GPU 0", has_context(0), true, source::kNccl);
  must(ncclCommDestroy(communicator));
});

const Program kDestroy("context/nccl-destroy", 2, [] {
  ncclComm_t communicator = nullptr;
  must(cudaSetDevice(1));
  must(ncclGetUniqueId(&id));
  must(ncclCommInitRank(&communicator, 1, id, 0));
  defined("a communicator on the caller's GPU 1 opens a context on GPU 0", has_context(0), false, source::kNccl);
  on_new_thread([&] { must(ncclCommDestroy(communicator)); });
  defined("destroying it from a new thread does", has_context(0), true, source::kNccl);
});

}  // namespace
}  // namespace ranksan::conformance
