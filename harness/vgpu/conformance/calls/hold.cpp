#include "hold.hpp"

#include <future>

namespace ranksan::conformance {

bool waits_for(const std::function<void()>& release, std::chrono::milliseconds patience,
               const std::function<void()>& call) {
  std::promise<void> returned;
  auto waited = std::async(std::launch::async, [&, signal = returned.get_future()] {
    const bool late = signal.wait_for(patience) == std::future_status::timeout;
    release();
    return late;
  });
  call();
  returned.set_value();
  return waited.get();
}

bool waits_for_stream(cudaStream_t stream, std::chrono::milliseconds patience, const std::function<void()>& call) {
  Gate gate(stream);
  return waits_for([&] { gate.open(); }, patience, call);
}

}  // namespace ranksan::conformance
