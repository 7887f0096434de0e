// Finds out whether a call makes the host wait.
#pragma once

#include <chrono>
#include <functional>
#include <semaphore>

#include "observe.hpp"

namespace ranksan::conformance {

// Keeps a stream busy until it is opened. A host function does so without a kernel.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) : stream_(stream) {
    must(cudaLaunchHostFunc(stream, [](void* gate) { static_cast<Gate*>(gate)->opened_.acquire(); }, this));
  }
  Gate(const Gate&) = delete;
  ~Gate() {
    open();
    cudaStreamSynchronize(stream_);
  }
  void open() { opened_.release(); }

 private:
  cudaStream_t stream_;
  std::counting_semaphore<> opened_{0};
};

// How long a call gets to return. A slow machine can only make a call seem to wait, so a call that
// should not wait gets long, which costs nothing if it does not.
inline constexpr std::chrono::milliseconds kBriefly{250}, kAtLength{10'000};

// Whether `call` returned only after `release`, which runs once it has returned or `patience` is over.
bool waits_for(const std::function<void()>& release, std::chrono::milliseconds patience,
               const std::function<void()>& call);

bool waits_for_stream(cudaStream_t stream, std::chrono::milliseconds patience, const std::function<void()>& call);

}  // namespace ranksan::conformance
