#include "errors.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <utility>

#include "../services.hpp"

namespace ranksan::vgpu {
namespace {

struct KnownError {
  cudaError_t code;
  const char* name;
  const char* text;
};

#define KNOWN(code, text) {code, #code, text}
constexpr KnownError kKnownErrors[] = {
    KNOWN(cudaSuccess, "no error"),
    KNOWN(cudaErrorInvalidValue, "invalid argument"),
    KNOWN(cudaErrorMemoryAllocation, "out of memory"),
    KNOWN(cudaErrorInitializationError, "initialization error"),
    KNOWN(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
    KNOWN(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    KNOWN(cudaErrorInvalidDevice, "invalid device ordinal"),
    KNOWN(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    KNOWN(cudaErrorNotReady, "device not ready"),
    KNOWN(cudaErrorPeerAccessUnsupported, "peer access is not supported between these two devices"),
    KNOWN(cudaErrorHostMemoryAlreadyRegistered, "part or all of the requested memory range is already mapped"),
    KNOWN(cudaErrorHostMemoryNotRegistered, "pointer does not correspond to a registered memory region"),
    KNOWN(cudaErrorAssert, "device-side assert triggered"),
    KNOWN(cudaErrorNotSupported, "operation not supported"),
};
#undef KNOWN

thread_local cudaError_t last_error = cudaSuccess;
std::atomic<bool> launch_error_uncollected = false;
// Never freed: callers of cudaGetErrorString may keep the text.
std::atomic<const std::string*> refusal_text = nullptr;
std::atomic<const std::string*> fault_text = nullptr;

KnownError find_error(cudaError_t code) {
  for (const KnownError& known : kKnownErrors) {
    if (known.code == code) return known;
  }
  return {code, "unrecognized error code", "unrecognized error code"};
}

}  // namespace

cudaError_t set_last_error(cudaError_t code) { return last_error = code; }

cudaError_t refuse(std::string_view what, std::string_view way_out) {
  refusal_text = new std::string(report_unsupported(what, way_out));
  return set_last_error(cudaErrorNotSupported);
}

cudaError_t refuse_launch(std::string_view what, std::string_view way_out) {
  const cudaError_t code = refuse(what, way_out);
  launch_error_uncollected = true;
  return code;
}

void fault(const std::string& message) {
  const std::string* none = nullptr;
  if (fault_text.load() == nullptr &&
      fault_text.compare_exchange_strong(none, new std::string("device-side assert triggered: " + message))) {
    std::fprintf(stderr, "ranksan: queued work failed on a virtual GPU: %s\n", message.c_str());
  }
}

void check_deferred_errors() {
  require(fault_text.load() == nullptr, cudaErrorAssert);
  require(!launch_error_uncollected.exchange(false), cudaErrorNotSupported);
}

bool is_known_error(cudaError_t code) { return std::ranges::count(kKnownErrors, code, &KnownError::code) > 0; }

const char* describe_error(cudaError_t code) {
  const std::string* detail = code == cudaErrorNotSupported ? refusal_text.load()
                              : code == cudaErrorAssert     ? fault_text.load()
                                                            : nullptr;
  return detail ? detail->c_str() : find_error(code).text;
}

extern "C" {

cudaError_t cudaGetLastError() {
  if (last_error == cudaErrorNotSupported) launch_error_uncollected = false;
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t code) { return find_error(code).name; }
const char* cudaGetErrorString(cudaError_t code) { return describe_error(code); }

}  // extern "C"
}  // namespace ranksan::vgpu
