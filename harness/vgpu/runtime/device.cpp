#include "device.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "../services.hpp"
#include "cupti.hpp"
#include "delays.hpp"
#include "errors.hpp"
#include "machine.hpp"
#include "operator_loader.hpp"

namespace ranksan::vgpu {
namespace {

constexpr std::chrono::milliseconds kPatienceAtExit{1000};

thread_local int current_ordinal = 0;
thread_local CUcontext bound_context = nullptr;
std::atomic<bool> started = false;
std::atomic<bool> forked = false;

std::deque<Device>& devices();

// A GPU would be done with queued work long before the process is gone, and other ranks may need it.
void wind_down() {
  if (forked) return;
  for (Device& device : devices()) {
    for (const Marker& end : device.stream_ends()) end.wait_while_moving(kPatienceAtExit);
  }
  for (Device& device : devices()) {
    for (const Marker& end : device.stream_ends()) end.stream->halt();
  }
}

// Never destroyed, since libtorch calls the runtime from its own static destructors.
std::deque<Device>* start_runtime() {
  auto* visible = new std::deque<Device>;
  const int gpu_count = machine().gpu_count;
  if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) {
    for (const int gpu : select_gpus(list, gpu_count)) visible->emplace_back(static_cast<int>(visible->size()), gpu);
  } else {
    for (int gpu = 0; gpu < gpu_count; ++gpu) visible->emplace_back(gpu, gpu);
  }
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  started = true;
  return visible;
}

std::deque<Device>& visible_devices() {
  static auto& visible = *start_runtime();
  return visible;
}

std::deque<Device>& devices() {
  auto& visible = visible_devices();
  require(!forked, cudaErrorInitializationError);
  require(!visible.empty(), cudaErrorNoDevice);
  return visible;
}

}  // namespace

Device::Device(int ordinal, int gpu)
    : ordinal(ordinal),
      gpu(gpu),
      default_stream_(std::make_shared<Stream>(ordinal, cudaStreamDefault, 0)),
      streams_{default_stream_} {
  delay(default_stream_);
}

Device& Device::open_context() {
  if (has_context_ || has_context_.exchange(true)) return *this;
  load_operators();
  static const int registered [[maybe_unused]] = std::atexit(wind_down);
  announce_resource(CUPTI_CBID_RESOURCE_CONTEXT_CREATED, context(), nullptr);
  return *this;
}

Stream& Device::create_stream(unsigned flags, int priority) {
  const auto stream = std::make_shared<Stream>(ordinal, flags, priority);
  delay(stream);
  {
    const std::lock_guard lock(mutex_);
    streams_.push_back(stream);
  }
  if ((flags & cudaStreamNonBlocking) == 0) has_blocking_streams_ = true;
  announce_resource(CUPTI_CBID_RESOURCE_STREAM_CREATED, context(), handle_of(*stream));
  return *stream;
}

void Device::destroy_stream(Stream& stream) {
  require(&stream != default_stream_.get(), cudaErrorInvalidResourceHandle);
  announce_resource(CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING, context(), handle_of(stream));
  stream.retire();
  // It stays listed until its work is done, so that synchronizing the device still waits for that.
  stream.run([this, &stream] {
    const std::lock_guard lock(mutex_);
    std::erase_if(streams_, [&](const auto& listed) { return listed.get() == &stream; });
  });
}

void Device::order_implicitly(Stream& stream) {
  if (!has_blocking_streams_ || (stream.flags & cudaStreamNonBlocking) != 0) return;
  if (&stream != default_stream_.get()) return stream.wait_for(default_stream_->end());
  for (const Marker& end : stream_ends()) {
    if ((end.stream->flags & cudaStreamNonBlocking) == 0) stream.wait_for(end);
  }
}

std::vector<Marker> Device::stream_ends() {
  const std::lock_guard lock(mutex_);
  std::vector<Marker> ends;
  for (const auto& stream : streams_) ends.push_back(stream->end());
  return ends;
}

int device_count() {
  load_operators();
  return static_cast<int>(devices().size());
}

Device& device_at(int ordinal) {
  auto& visible = devices();
  require(ordinal >= 0 && static_cast<size_t>(ordinal) < visible.size(), cudaErrorInvalidDevice);
  return visible[ordinal];
}

Device& current_device() { return device_at(current_ordinal); }

Device& active_device() {
  Device& device = current_device();
  bound_context = device.context();
  return device.open_context();
}

void set_current_device(int ordinal) {
  current_ordinal = device_at(ordinal).ordinal;
  active_device();
}

bool runtime_started() { return started; }
CUcontext current_context() { return forked ? nullptr : bound_context; }
void unbind_context() { bound_context = nullptr; }

Stream& find_stream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    return active_device().default_stream();
  }
  current_device();  // Fails after fork.
  return *reinterpret_cast<Stream*>(handle);
}

Stream& stream_for_work(cudaStream_t handle) {
  Stream& stream = find_stream(handle);
  device_at(stream.device).order_implicitly(stream);
  if (stream.full()) block_host(stream.end());
  return stream;
}

cudaStream_t handle_of(Stream& stream) {
  return &stream == &device_at(stream.device).default_stream() ? nullptr : reinterpret_cast<cudaStream_t>(&stream);
}

// For the virtual NVML, whose questions must not start the runtime.
extern "C" size_t ranksan_vgpu_allocated_bytes(int gpu) {
  if (!started || forked) return 0;
  for (const Device& device : visible_devices()) {
    if (device.gpu == gpu) return device.allocated_bytes;
  }
  return 0;
}

bool stream_is_idle(cudaStream_t stream) { return stream_for_work(stream).runs_at_once(); }

void enqueue_on_stream(cudaStream_t stream, std::function<void()> work) {
  stream_for_work(stream).enqueue(std::move(work));
}

}  // namespace ranksan::vgpu
