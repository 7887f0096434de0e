// The CUDA runtime's calls that take or give a device ordinal.
#include <cstddef>

#include "harness/sharing/ordinals.hpp"

namespace ranksan::sharing {
namespace {

thread_local int current_ordinal = 0;

/// The beginning of cudaPointerAttributes.
struct PointerAttributes {
  int type;
  int device;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cudaGetDeviceCount(int* count) {
  const int status = RANKSAN_FORWARD(kRuntime, count);
  if (status == 0 && *count > 0) *count = ordinal_count();
  return status;
}

int cudaGetDevice(int* ordinal) {
  const int status = RANKSAN_FORWARD(kRuntime, ordinal);
  if (status == 0) *ordinal = current_ordinal;
  return status;
}

int cudaSetDevice(int ordinal) {
  const int status = RANKSAN_FORWARD(kRuntime, real_ordinal(ordinal));
  if (status == 0) current_ordinal = ordinal;
  return status;
}

int cudaInitDevice(int ordinal, unsigned device_flags, unsigned flags) {
  return RANKSAN_FORWARD(kRuntime, real_ordinal(ordinal), device_flags, flags);
}

int cudaGetDeviceProperties(void* properties, int ordinal) {
  return RANKSAN_FORWARD(kRuntime, properties, real_ordinal(ordinal));
}

// Its name in CUDA 12.
int cudaGetDeviceProperties_v2(void* properties, int ordinal) {
  return RANKSAN_FORWARD(kRuntime, properties, real_ordinal(ordinal));
}

int cudaDeviceGetAttribute(int* value, int attribute, int ordinal) {
  return RANKSAN_FORWARD(kRuntime, value, attribute, real_ordinal(ordinal));
}

int cudaDeviceGetPCIBusId(char* text, int size, int ordinal) {
  return RANKSAN_FORWARD(kRuntime, text, size, real_ordinal(ordinal));
}

int cudaDeviceGetDefaultMemPool(void* pool, int ordinal) {
  return RANKSAN_FORWARD(kRuntime, pool, real_ordinal(ordinal));
}

int cudaDeviceGetMemPool(void* pool, int ordinal) { return RANKSAN_FORWARD(kRuntime, pool, real_ordinal(ordinal)); }

int cudaDeviceSetMemPool(int ordinal, void* pool) { return RANKSAN_FORWARD(kRuntime, real_ordinal(ordinal), pool); }

// A GPU cannot be made its own peer, so nobody must be led to try.
int cudaDeviceCanAccessPeer(int* can_access, int ordinal, int peer) {
  if (real_ordinal(ordinal) != 0 || real_ordinal(peer) != 0)
    return RANKSAN_FORWARD(kRuntime, can_access, ordinal, peer);
  *can_access = 0;
  return 0;
}

int cudaMemcpyPeer(void* target, int to, const void* source, int from, std::size_t size) {
  return RANKSAN_FORWARD(kRuntime, target, real_ordinal(to), source, real_ordinal(from), size);
}

int cudaMemcpyPeerAsync(void* target, int to, const void* source, int from, std::size_t size, void* stream) {
  return RANKSAN_FORWARD(kRuntime, target, real_ordinal(to), source, real_ordinal(from), size, stream);
}

// Memory is on every ordinal at once, and the caller most likely expects the current one.
int cudaPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  const int status = RANKSAN_FORWARD(kRuntime, attributes, pointer);
  if (status == 0 && attributes->device == 0) attributes->device = current_ordinal;
  return status;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace ranksan::sharing
