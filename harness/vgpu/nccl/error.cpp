#include "error.hpp"

#include <atomic>
#include <cerrno>
#include <cstring>

#include "../runtime/errors.hpp"

namespace ranksan::vgpu {
namespace {

// One for the process, as in NCCL. Never freed, since callers keep the text.
std::atomic<const std::string*> last_message = nullptr;

ncclResult_t remember(const NcclError& error) {
  last_message = new std::string(error.message);
  return error.code;
}

}  // namespace

void fail_system_call(const char* name) {
  throw NcclError{ncclSystemError, std::string("Call to ") + name + " failed : " + std::strerror(errno)};
}

void fail_argument(const std::string& message) { throw NcclError{ncclInvalidArgument, message}; }

ncclResult_t nccl_call(const std::function<ncclResult_t()>& body) {
  try {
    return body();
  } catch (const NcclError& error) {
    return remember(error);
  } catch (const CudaError& error) {
    return remember({ncclUnhandledCudaError, std::string("Cuda failure '") + describe_error(error.code) + "'"});
  } catch (const Aborted&) {
    return remember({ncclInternalError, "the communicator was aborted"});
  }
}

extern "C" {

const char* ncclGetLastError(ncclComm_t) {
  const std::string* message = last_message;
  return message ? message->c_str() : "";
}

const char* ncclGetErrorString(ncclResult_t code) {
  switch (code) {
    case ncclSuccess:
      return "no error";
    case ncclUnhandledCudaError:
      return "unhandled cuda error (run with NCCL_DEBUG=INFO for details)";
    case ncclSystemError:
      return "unhandled system error (run with NCCL_DEBUG=INFO for details)";
    case ncclInternalError:
      return "internal error - please report this issue to the NCCL developers";
    case ncclInvalidArgument:
      return "invalid argument (run with NCCL_DEBUG=WARN for details)";
    case ncclInvalidUsage:
      return "invalid usage (run with NCCL_DEBUG=WARN for details)";
    case ncclRemoteError:
      return "remote process exited or there was a network error";
    case ncclInProgress:
      return "NCCL operation in progress";
    default:
      return "unknown result code";
  }
}

}  // extern "C"
}  // namespace ranksan::vgpu
