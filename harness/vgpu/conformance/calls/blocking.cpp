// Where the host waits for a busy stream, and which streams wait for each other.
#include <vector>

#include "hold.hpp"

namespace ranksan::conformance {
namespace {

// A first call may load a kernel or make a buffer, and so wait where later ones do not.
void expect(const std::string& subject, cudaStream_t busy, bool waits, const char* source,
            const std::function<cudaError_t()>& call) {
  must(call());
  must(cudaDeviceSynchronize());
  defined(subject + " waits", waits_for_stream(busy, waits ? kBriefly : kAtLength, [&] { must(call()); }), waits,
          source);
}

void look(const std::string& subject, cudaStream_t busy, const std::function<cudaError_t()>& call) {
  undefined(subject + " waits", waits_for_stream(busy, kBriefly, [&] { must(call()); }));
}

const Program kSynchronizations("blocking/synchronizations", 1, [] {
  const cudaStream_t stream = new_stream(), other = new_stream();
  const cudaEvent_t event = new_event();
  const auto mark = [&] { must(cudaEventRecord(event, stream)); };
  expect("cudaStreamSynchronize", stream, true, source::kRuntime, [&] { return cudaStreamSynchronize(stream); });
  expect("cudaDeviceSynchronize", stream, true, source::kRuntime, cudaDeviceSynchronize);
  expect("cudaEventSynchronize", stream, true, source::kRuntime, [&] { return mark(), cudaEventSynchronize(event); });
  expect("cudaEventRecord", stream, false, source::kRuntime, [&] { return cudaEventRecord(event, stream); });
  expect("cudaStreamWaitEvent", stream, false, source::kRuntime,
         [&] { return mark(), cudaStreamWaitEvent(other, event, 0); });
  expect("cudaSetDevice", stream, false, source::kRuntime, [] { return cudaSetDevice(0); });
  expect("cudaStreamDestroy", stream, false, source::kRuntime, [&] {
    const cudaStream_t follower = new_stream();
    mark();
    must(cudaStreamWaitEvent(follower, event, 0));
    return cudaStreamDestroy(follower);
  });
});

const Program kOrder("blocking/streams", 1, [] {
  const cudaStream_t blocking = new_stream(cudaStreamDefault), independent = new_stream();
  const cudaEvent_t event = new_event();
  const auto work_on = [&, value = device_ints(1)](cudaStream_t stream) {
    must(cudaMemsetAsync(value, 0, sizeof(int), stream));
    return cudaStreamSynchronize(stream);
  };
  expect("a blocking stream, for the default one,", nullptr, true, source::kGuide, [&] { return work_on(blocking); });
  expect("the default stream, for a blocking one,", blocking, true, source::kGuide, [&] { return work_on(nullptr); });
  expect("a stream, for an event,", blocking, true, source::kRuntime, [&] {
    must(cudaEventRecord(event, blocking));
    must(cudaStreamWaitEvent(independent, event, 0));
    return work_on(independent);
  });
  // It may run alongside, but need not.
  look("a non-blocking stream, for the default one,", nullptr, [&] { return work_on(independent); });

  const cudaEvent_t start = new_event();
  must(cudaEventRecord(start, independent));
  const Gate gate(independent);
  must(cudaEventRecord(event, independent));
  float milliseconds = 0;
  defined("cudaStreamQuery of a busy stream", cudaStreamQuery(independent), cudaErrorNotReady, source::kRuntime);
  defined("cudaEventQuery of its event", cudaEventQuery(event), cudaErrorNotReady, source::kRuntime);
  undefined("the last error after them", cudaGetLastError());
  defined("cudaEventElapsedTime up to it", cudaEventElapsedTime(&milliseconds, start, event), cudaErrorNotReady,
          source::kRuntime);
});

const Program kCopies("blocking/copies", 1, [] {
  constexpr int kMany = 1 << 20;
  std::vector<int> memory(kMany);
  int *pageable = memory.data(), *pinned = pinned_ints(2), *device = device_ints(kMany);
  const char* rule = source::kSynchronization;
  // PyTorch and NCCL leave the direction to the runtime at times, so the rules must follow from the addresses.
  const auto copy = [](int* to, int* from) {
    return [=] { return cudaMemcpy(to, from, sizeof(int), cudaMemcpyDefault); };
  };
  const auto queue = [](int* to, int* from, int count = 1) {
    return [=] { return cudaMemcpyAsync(to, from, count * sizeof(int), cudaMemcpyDefault, nullptr); };
  };
  expect("cudaMemcpy, device to pageable,", nullptr, true, rule, copy(pageable, device));
  expect("cudaMemcpy, device to pinned,", nullptr, true, rule, copy(pinned, device));
  expect("cudaMemcpy, pinned to device,", nullptr, true, rule, copy(device, pinned));
  expect("cudaMemcpy, pageable to device,", nullptr, true, rule, copy(device, pageable));
  expect("cudaMemcpy, device to device,", nullptr, false, rule, copy(device + 1, device));
  expect("cudaMemcpyAsync, device to pinned,", nullptr, false, rule, queue(pinned, device));
  expect("cudaMemcpyAsync, pinned to device,", nullptr, false, rule, queue(device, pinned));
  expect("cudaMemcpyAsync, device to device,", nullptr, false, rule, queue(device + 1, device));
  expect("cudaMemcpyAsync, pinned to pinned,", nullptr, true, rule, queue(pinned + 1, pinned));
  look("cudaMemcpyAsync, device to pageable,", nullptr, queue(pageable, device));
  look("cudaMemcpyAsync, 4 B pageable to device,", nullptr, queue(device, pageable));
  look("cudaMemcpyAsync, 4 MiB pageable to device,", nullptr, queue(device, pageable, kMany));
  expect("cudaMemset of device memory", nullptr, false, source::kRuntime, [&] { return cudaMemset(device, 0, 4); });
  expect("cudaMemset of pinned memory", nullptr, true, source::kRuntime, [&] { return cudaMemset(pinned, 0, 4); });
});

// "Any CUDA API call may block", says NVIDIA, and these are the ones that are known to.
const Program kMemory("blocking/memory", 1, [] {
  const cudaStream_t stream = new_stream();
  void *device = nullptr, *pinned = nullptr;
  std::vector<char> pageable(1 << 16);
  look("cudaMalloc", stream, [&] { return cudaMalloc(&device, 64 << 20); });
  look("cudaFree", stream, [&] { return cudaFree(device); });
  look("cudaMallocHost", stream, [&] { return cudaMallocHost(&pinned, 4 << 20); });
  look("cudaFreeHost", stream, [&] { return cudaFreeHost(pinned); });
  look("cudaHostRegister", stream, [&] { return cudaHostRegister(pageable.data(), pageable.size(), 0); });
  look("cudaHostUnregister", stream, [&] { return cudaHostUnregister(pageable.data()); });
});

}  // namespace
}  // namespace ranksan::conformance
