// What the CUDA runtime and driver answer to a wrong call.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "observe.hpp"

namespace ranksan::conformance {
namespace {

constexpr unsigned kNoSuchFlag = 1U << 20;

const Program kTexts("errors/texts", 0, [] {
  const std::pair<cudaError_t, const char*> texts[] = {
      {cudaSuccess, "cudaSuccess: no error"},
      {cudaErrorInvalidValue, "cudaErrorInvalidValue: invalid argument"},
      {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation: out of memory"},
      {cudaErrorInitializationError, "cudaErrorInitializationError: initialization error"},
      {cudaErrorInvalidMemcpyDirection, "cudaErrorInvalidMemcpyDirection: invalid copy direction for memcpy"},
      {cudaErrorNoDevice, "cudaErrorNoDevice: no CUDA-capable device is detected"},
      {cudaErrorInvalidDevice, "cudaErrorInvalidDevice: invalid device ordinal"},
      {cudaErrorInvalidResourceHandle, "cudaErrorInvalidResourceHandle: invalid resource handle"},
      {cudaErrorNotReady, "cudaErrorNotReady: device not ready"},
      {cudaErrorAssert, "cudaErrorAssert: device-side assert triggered"},
      {cudaErrorNotSupported, "cudaErrorNotSupported: operation not supported"},
      {static_cast<cudaError_t>(12345), "unrecognized error code: unrecognized error code"}};
  for (const auto& [code, expected] : texts) {
    defined("error " + std::to_string(code), std::string(cudaGetErrorName(code)) + ": " + cudaGetErrorString(code),
            expected, source::kLibraries);
  }
  defined("cudaDriverGetVersion(NULL)", cudaDriverGetVersion(nullptr), cudaErrorInvalidValue, source::kRuntime);
  defined("cudaRuntimeGetVersion(NULL)", cudaRuntimeGetVersion(nullptr), cudaErrorInvalidValue, source::kRuntime);
});

const Program kDevices("errors/devices", 1, [] {
  int count = 0, number = 0;
  cudaDeviceProp properties{};
  must(cudaGetDeviceCount(&count));
  const char* rule = source::kRuntime;
  defined("a device past the last", cudaSetDevice(count), cudaErrorInvalidDevice, rule);
  must(cudaSetDevice(0));
  defined("the last error, after a call that succeeded", cudaPeekAtLastError(), cudaErrorInvalidDevice, rule);
  on_new_thread([&] { defined("the last error, on another thread", cudaGetLastError(), cudaSuccess, rule); });
  defined("the last error, collected", cudaGetLastError(), cudaErrorInvalidDevice, rule);
  defined("the last error, once more", cudaGetLastError(), cudaSuccess, rule);
  defined("a negative device", cudaSetDevice(-1), cudaErrorInvalidDevice, rule);
  defined("the properties of no device", cudaGetDeviceProperties(&properties, count), cudaErrorInvalidDevice, rule);
  defined("no such attribute", cudaDeviceGetAttribute(&number, cudaDeviceAttr{}, 0), cudaErrorInvalidValue, rule);
  defined("cudaGetDevice(NULL)", cudaGetDevice(nullptr), cudaErrorInvalidValue, rule);
  defined("cuInit with flags", DRIVER(cuInit)(kNoSuchFlag), CUDA_ERROR_INVALID_VALUE, source::kDriver);
  const char* words = "";
  defined("cuGetErrorString of no error code", DRIVER(cuGetErrorString)(static_cast<CUresult>(998), &words),
          CUDA_ERROR_INVALID_VALUE, source::kDriver);
  defined("the text that it gives", words, "null", source::kDriver);

  const pid_t child = fork();
  if (child == 0) {
    undefined("a call in a forked child", cudaDeviceSynchronize());
    _exit(0);
  }
  waitpid(child, nullptr, 0);
});

const Program kMemory("errors/memory", 1, [] {
  const char* rule = source::kRuntime;
  void* pointer = nullptr;
  int* device = device_ints(2);
  std::vector<char> host(1 << 16);
  defined("a petabyte", cudaMalloc(&pointer, size_t{1} << 50), cudaErrorMemoryAllocation, rule);
  defined("the device after that", cudaDeviceSynchronize(), cudaSuccess, source::kPyTorch);
  defined("cudaMalloc(NULL)", cudaMalloc(nullptr, 4), cudaErrorInvalidValue, rule);
  defined("no such direction", cudaMemcpy(device, host.data(), 4, static_cast<cudaMemcpyKind>(7)),
          cudaErrorInvalidMemcpyDirection, rule);
  defined("freeing host memory", cudaFree(host.data()), cudaErrorInvalidValue, rule);
  undefined("freeing the middle of an allocation", cudaFree(device + 1));

  const auto type_of = [](const void* memory) {
    cudaPointerAttributes attributes{};
    must(cudaPointerGetAttributes(&attributes, memory));
    return static_cast<int>(attributes.type);
  };
  defined("the type of device memory", type_of(device + 1), int{cudaMemoryTypeDevice}, rule);
  defined("the type of pageable memory", type_of(host.data()), int{cudaMemoryTypeUnregistered}, rule);
  defined("unregistering pageable memory", cudaHostUnregister(host.data()), cudaErrorHostMemoryNotRegistered, rule);
  must(cudaHostRegister(host.data(), host.size(), 0));
  defined("the type of registered memory", type_of(host.data()), int{cudaMemoryTypeHost}, rule);
  defined("registering twice", cudaHostRegister(host.data(), host.size(), 0), cudaErrorHostMemoryAlreadyRegistered,
          rule);
  must(cudaHostUnregister(host.data()));
  must(cudaFree(device));
  defined("freeing twice", cudaFree(device), cudaErrorInvalidValue, rule);
});

const Program kHandles("errors/streams-and-events", 1, [] {
  const char* rule = source::kRuntime;
  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
  const cudaEvent_t unused = new_event(), timed = new_event(), untimed = new_event(cudaEventDisableTiming);
  must(cudaEventRecord(timed, nullptr));
  must(cudaEventRecord(untimed, nullptr));
  must(cudaDeviceSynchronize());
  float time = 0;
  defined("no such stream flag", cudaStreamCreateWithFlags(&stream, kNoSuchFlag), cudaErrorInvalidValue, rule);
  defined("no such event flag", cudaEventCreateWithFlags(&event, kNoSuchFlag), cudaErrorInvalidValue, rule);
  defined("no such wait flag", cudaStreamWaitEvent(nullptr, timed, kNoSuchFlag), cudaErrorInvalidValue, rule);
  defined("an interprocess event with timing", cudaEventCreateWithFlags(&event, cudaEventInterprocess),
          cudaErrorInvalidValue, rule);
  defined("querying a null event", cudaEventQuery(nullptr), cudaErrorInvalidResourceHandle, rule);
  defined("querying an unrecorded event", cudaEventQuery(unused), cudaSuccess, rule);
  defined("timing an unrecorded event", cudaEventElapsedTime(&time, timed, unused), cudaErrorInvalidResourceHandle,
          rule);
  defined("timing an untimed event", cudaEventElapsedTime(&time, timed, untimed), cudaErrorInvalidResourceHandle, rule);

  int least = 0, greatest = 0, priority = 0;
  must(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  must(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -1000));
  must(cudaStreamGetPriority(stream, &priority));
  defined("a priority out of range is clamped", priority == greatest, true, rule);
  undefined("the greatest priority", greatest);
});

// A scheduler may have chosen this process's GPUs, and the others are not its to use.
std::string first_visible_gpu() {
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string list = chosen ? chosen : "0";
  return list.substr(0, list.find(','));
}

std::string count_with(const std::string& visible) {
  setenv("CUDA_VISIBLE_DEVICES", visible.c_str(), 1);
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  return result == cudaSuccess ? text(count) : text(result);
}

const Program kNoneVisible("visible/none", 1,
                           [] { defined("GPUs in an empty list", count_with(""), cudaErrorNoDevice, source::kGuide); });

const Program kCutShort("visible/cut-short", 1, [] {
  const std::string gpu = first_visible_gpu();
  defined("GPUs in a list whose second entry is invalid", count_with(gpu + ",-1,1"), 1, source::kGuide);
  undefined("GPUs once the list is emptied later", count_with(""));
});

const Program kTwice("visible/twice", 1, [] {
  const std::string gpu = first_visible_gpu();
  undefined("GPUs in a list that names one twice", count_with(gpu + "," + gpu));
});

}  // namespace
}  // namespace ranksan::conformance
