// What the operator library needs from the virtual runtime beyond CUDA's own interface.
#pragma once

#include <driver_types.h>

#include <functional>
#include <string>
#include <string_view>

namespace ranksan::vgpu {

// Whether work may run at once on the calling thread. As in CUDA, null is the current device's default stream.
bool stream_is_idle(cudaStream_t stream);

// Queues work behind all that the stream holds. An exception from it faults the device.
void enqueue_on_stream(cudaStream_t stream, std::function<void()> work);

bool is_device_memory(const void* pointer);

// Tells the user and the supervisor that `what` cannot run here, and returns the message.
std::string report_unsupported(std::string_view what, std::string_view way_out);

}  // namespace ranksan::vgpu
