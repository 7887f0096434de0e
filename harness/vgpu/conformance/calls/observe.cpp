#include "observe.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <future>

namespace ranksan::conformance {
namespace {

std::string as_field(std::string value) {
  std::ranges::replace_if(value, [](char letter) { return letter == '\t' || letter == '\n'; }, ' ');
  return value;
}

}  // namespace

Program::Program(const std::string& name, int gpus, std::function<void()> body) : gpus(gpus), body(std::move(body)) {
  all().emplace(name, *this);
}

std::map<std::string, Program>& Program::all() {
  static std::map<std::string, Program> programs;
  return programs;
}

// With its number, since the name comes from the library that is being judged.
std::string text(cudaError_t code) { return std::string(cudaGetErrorName(code)) + " (" + std::to_string(code) + ")"; }
std::string text(CUresult code) { return "CUresult " + std::to_string(code); }
std::string text(CUptiResult code) { return "CUptiResult " + std::to_string(code); }

std::string text(ncclResult_t code) {
  constexpr const char* kNames[] = {"ncclSuccess",       "ncclUnhandledCudaError", "ncclSystemError",
                                    "ncclInternalError", "ncclInvalidArgument",    "ncclInvalidUsage",
                                    "ncclRemoteError",   "ncclInProgress"};
  return code < std::size(kNames) ? kNames[code] : "ncclResult_t " + std::to_string(code);
}

void print(const std::string& subject, const std::string& observed, const std::string& expected, const char* source) {
  // One write for each line: two ranks share the stream, and NCCL logs to it.
  std::printf("observed\t%s\t%s\t%s\t%s\n", subject.c_str(), as_field(observed).c_str(), expected.c_str(), source);
  std::fflush(stdout);
}

void* driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver ? dlsym(driver, name) : nullptr;
  if (function == nullptr) throw std::runtime_error(std::string("libcuda.so.1 has no ") + name);
  return function;
}

bool has_context(int device) {
  unsigned flags = 0;
  int active = 0;
  must(DRIVER(cuInit)(0));
  must(DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active));
  return active != 0;
}

void on_new_thread(const std::function<void()>& body) { std::async(std::launch::async, body).get(); }

cudaStream_t new_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  must(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

cudaEvent_t new_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  must(cudaEventCreateWithFlags(&event, flags));
  return event;
}

int* device_ints(int count) {
  void* memory = nullptr;
  must(cudaMalloc(&memory, count * sizeof(int)));
  return static_cast<int*>(memory);
}

int* pinned_ints(int count) {
  void* memory = nullptr;
  must(cudaMallocHost(&memory, count * sizeof(int)));
  return static_cast<int*>(memory);
}

}  // namespace ranksan::conformance
