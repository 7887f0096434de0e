#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <dlfcn.h>

#include "harness/probe/races/feed.hpp"
#include "harness/probe/races/hooks.hpp"
#include "harness/probe/races/runtime_calls.hpp"
#include "harness/probe/runtime/patches.hpp"

namespace ranksan::probe::race {
namespace {

using c10::cuda::CUDAStream;
using c10::cuda::CUDACachingAllocator::CUDAAllocator;
using Allocate = c10::DataPtr(c10::Allocator*, std::size_t);

Allocate* hidden_device_allocate;
Allocate* hidden_pinned_allocate;
void (*hidden_record_stream)(CUDAAllocator*, const c10::DataPtr&, CUDAStream);

std::atomic<CUDAAllocator*> device_allocator = nullptr;
// The others order the reuse of memory by means that cannot be seen.
std::atomic<bool> is_caching_allocator = false;

Stream stream_of(CUDAStream stream) { return stream_at(stream.stream(), stream.device_index()); }

c10::DataPtr allocate_with(Allocate* hidden, c10::Allocator* allocator, std::size_t size, auto note) {
  const InsideAllocator inside;
  c10::DataPtr memory = hidden(allocator, size);
  if (memory && size > 0)
    while_checking([&] { note(Region(address_of(memory.get()), static_cast<std::int64_t>(size)), memory.device()); });
  return memory;
}

c10::DataPtr allocate_on_device(c10::Allocator* allocator, std::size_t size) {
  return allocate_with(hidden_device_allocate, allocator, size, [](const Region& bytes, c10::Device device) {
    const Allocation made{site_here(), stream_of(c10::cuda::getCurrentCUDAStream(device.index()))};
    with_detector([&](Detector& it) {
      is_caching_allocator ? it.reuse(bytes, made) : it.add(bytes, Detector::Memory::kDevice, made);
    });
  });
}

// This allocator waits for every copy of a block before it gives the block out again.
c10::DataPtr allocate_pinned(c10::Allocator* allocator, std::size_t size) {
  return allocate_with(hidden_pinned_allocate, allocator, size, [](const Region& bytes, c10::Device) {
    const LocalSite site = site_here();
    per_process<Feed>().has_pinned = true;
    with_detector([&](Detector& it) { it.add(bytes, Detector::Memory::kPinned, {site}); });
  });
}

void record_stream(CUDAAllocator* allocator, const c10::DataPtr& memory, CUDAStream stream) {
  hidden_record_stream(allocator, memory, stream);
  while_checking([&] {
    const Stream recorded = stream_of(stream);
    with_detector([&](Detector& it) { it.record_stream(address_of(memory.get()), recorded); });
  });
}

void** table_of(const c10::Allocator* object) { return *reinterpret_cast<void** const*>(object) - 2; }

template <typename Priority>
CUDAStream (*hidden_take_stream)(Priority, c10::DeviceIndex);

template <typename Priority, bool ForCollectives>
CUDAStream take_stream(Priority priority, c10::DeviceIndex device) {
  const CUDAStream stream = hidden_take_stream<Priority>(priority, device);
  while_checking([&] {
    const auto [handle, gpu] = stream_of(stream);
    describe_stream(handle, site_here(), ForCollectives);
    // The pool may have been made while recording was paused.
    with_detector([&](Detector& it) { it.order.create(handle, gpu, /*blocking=*/false); });
  });
  return stream;
}

template <typename Priority>
void hook_pool(const char* symbol) {
  // Its address in the probe would be one of the imports that are replaced.
  hidden_take_stream<Priority> = reinterpret_cast<decltype(hidden_take_stream<Priority>)>(dlsym(RTLD_DEFAULT, symbol));
  if (hidden_take_stream<Priority> == nullptr) return;
  replace_import("", symbol, reinterpret_cast<void*>(take_stream<Priority, false>));
  // There, it is a process group that asks.
  replace_import("/libtorch_cuda.so", symbol, reinterpret_cast<void*>(take_stream<Priority, true>));
}

}  // namespace

void follow_device_allocator() {
  CUDAAllocator* allocator = c10::cuda::CUDACachingAllocator::get();
  if (device_allocator == allocator || device_allocator.exchange(allocator) == allocator) return;
  is_caching_allocator = allocator->name() == "native";
  using Record = void (CUDAAllocator::*)(const c10::DataPtr&, CUDAStream);
  replace_virtual(table_of(allocator), static_cast<Record>(&CUDAAllocator::recordStream), record_stream,
                  hidden_record_stream);
  replace_virtual(table_of(allocator), &c10::Allocator::allocate, allocate_on_device, hidden_device_allocate);
}

void hook_allocators() {
  follow_device_allocator();
  replace_virtual(table_of(at::getHostAllocator(at::kCUDA)), &c10::Allocator::allocate, allocate_pinned,
                  hidden_pinned_allocate);
  hook_pool<int>("_ZN3c104cuda17getStreamFromPoolEia");
  hook_pool<bool>("_ZN3c104cuda17getStreamFromPoolEba");
}

}  // namespace ranksan::probe::race
