// The GPUs that this process sees, each with its primary context.
#pragma once

#include <cuda.h>
#include <driver_types.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "stream.hpp"

namespace ranksan::vgpu {

class Device {
 public:
  Device(int ordinal, int gpu);

  static Device& of(CUcontext context) { return *reinterpret_cast<Device*>(context); }
  CUcontext context() { return reinterpret_cast<CUcontext>(this); }
  bool has_context() const { return has_context_; }
  Device& open_context();

  Stream& default_stream() { return *default_stream_; }
  Stream& create_stream(unsigned flags, int priority);
  void destroy_stream(Stream& stream);
  // Makes `stream` wait as CUDA's default stream and its blocking streams wait for each other.
  void order_implicitly(Stream& stream);
  std::vector<Marker> stream_ends();

  const int ordinal;
  // Its place in the machine, whatever CUDA_VISIBLE_DEVICES says.
  const int gpu;
  std::atomic<size_t> allocated_bytes = 0;

 private:
  std::atomic<bool> has_context_ = false;
  std::atomic<bool> has_blocking_streams_ = false;
  std::shared_ptr<Stream> default_stream_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Stream>> streams_;
};

// The first of these calls starts the runtime, which fixes CUDA_VISIBLE_DEVICES and rules out use after fork.
int device_count();
Device& device_at(int ordinal);
Device& current_device();
// The current device, with its context open and bound to the calling thread.
Device& active_device();
void set_current_device(int ordinal);

// These start nothing. A thread has no context until one of its own calls has needed one.
bool runtime_started();
CUcontext current_context();
void unbind_context();

// The default stream's handles mean the current device's, and open its context.
Stream& find_stream(cudaStream_t handle);
// The same, made ready for more work: implicitly ordered, and with room in its queue.
Stream& stream_for_work(cudaStream_t handle);
cudaStream_t handle_of(Stream& stream);

}  // namespace ranksan::vgpu
