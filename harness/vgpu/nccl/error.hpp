// NCCL's error model. Inside the library errors are exceptions; `nccl_call` turns them into codes.
#pragma once

#include <nccl.h>

#include <functional>
#include <string>

namespace ranksan::vgpu {

struct NcclError {
  ncclResult_t code;
  std::string message;
};

// Unwinds work on a communicator that was aborted.
struct Aborted {};

[[noreturn]] void fail_system_call(const char* name);
[[noreturn]] void fail_argument(const std::string& message);

// Where a call puts its answer.
template <class Value>
Value& output(Value* pointer, const char* name) {
  if (pointer == nullptr) fail_argument(std::string(name) + " argument is NULL");
  return *pointer;
}

ncclResult_t nccl_call(const std::function<ncclResult_t()>& body);

}  // namespace ranksan::vgpu
