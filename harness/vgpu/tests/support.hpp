// What the C++ tests share. They call the virtual libraries as any CUDA program would.
#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <semaphore>

#define EXPECT_OK(call) EXPECT_EQ(static_cast<int>(call), 0)

namespace ranksan::vgpu::testing {

inline const int kConfigured = setenv("RANKSAN_VIRTUAL_GPUS", "4", 1) + unsetenv("CUDA_VISIBLE_DEVICES");

// Holds a stream back until it is opened.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) : stream_(stream) {
    EXPECT_OK(cudaLaunchHostFunc(stream, [](void* gate) { static_cast<Gate*>(gate)->opened_.acquire(); }, this));
  }
  ~Gate() {
    open();
    cudaStreamSynchronize(stream_);
  }
  void open() { opened_.release(); }

 private:
  cudaStream_t stream_;
  std::counting_semaphore<> opened_{0};
};

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  EXPECT_OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

// For tests of what happens once in a process.
#define EXPECT_IN_FRESH_PROCESS(body)             \
  GTEST_FLAG_SET(death_test_style, "threadsafe"); \
  EXPECT_EXIT((body(), std::exit(::testing::Test::HasFailure())), ::testing::ExitedWithCode(0), "")

}  // namespace ranksan::vgpu::testing
