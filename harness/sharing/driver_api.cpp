// The driver's calls that take a device ordinal. Triton links them, and PyTorch looks them up by name in two ways.
#include <array>
#include <cstddef>
#include <cstdint>

#include "harness/sharing/ordinals.hpp"

#define RANKSAN_DYNAMIC_LIBRARY_SYM "_ZN2at14DynamicLibrary3symEPKc"

namespace ranksan::sharing {
namespace {

/// CUmemLocation.
struct Location {
  static constexpr int kDevice = 1;
  int type;
  int id;

  void translate() { id = type == kDevice ? real_ordinal(id) : id; }
};

/// CUmemAllocationProp.
struct AllocationProperties {
  int type;
  int handle_types;
  Location location;
  std::array<std::uint64_t, 2> rest;
};

/// CUmemAccessDesc.
struct Access {
  Location location;
  int flags;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuDeviceGetCount(int* count) {
  const int status = RANKSAN_FORWARD(kDriver, count);
  if (status == 0 && *count > 0) *count = ordinal_count();
  return status;
}

int cuDeviceGet(int* device, int ordinal) { return RANKSAN_FORWARD(kDriver, device, real_ordinal(ordinal)); }

// The rest take what cuDeviceGet gave, but PyTorch and Triton pass them ordinals.

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return RANKSAN_FORWARD(kDriver, value, attribute, real_ordinal(device));
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return RANKSAN_FORWARD(kDriver, real_ordinal(device), flags, active);
}

int cuDevicePrimaryCtxRetain(void* context, int device) {
  return RANKSAN_FORWARD(kDriver, context, real_ordinal(device));
}

// These three are for the caching allocator's expandable segments.

int cuMemGetAllocationGranularity(std::size_t* granularity, const AllocationProperties* properties, int option) {
  AllocationProperties real = *properties;
  real.location.translate();
  return RANKSAN_FORWARD(kDriver, granularity, &real, option);
}

int cuMemCreate(void* handle, std::size_t size, const AllocationProperties* properties, std::uint64_t flags) {
  AllocationProperties real = *properties;
  real.location.translate();
  return RANKSAN_FORWARD(kDriver, handle, size, &real, flags);
}

int cuMemSetAccess(std::uint64_t address, std::size_t size, const Access* accesses, std::size_t count) {
  int status = 0;
  for (std::size_t i = 0; i < count && status == 0; ++i) {
    Access real = accesses[i];
    real.location.translate();
    status = RANKSAN_FORWARD(kDriver, address, size, &real, std::size_t{1});
  }
  return status;
}

}  // extern "C"
#pragma GCC visibility pop

namespace {

/// What a look-up of `name` should give, if it would have given `found`.
void* translating(const char* name, void* found) {
#define OFFER(function) \
  if (found != nullptr && std::strcmp(name, #function) == 0) return reinterpret_cast<void*>(&(function))
  OFFER(cuDeviceGetCount);
  OFFER(cuDeviceGet);
  OFFER(cuDeviceGetAttribute);
  OFFER(cuDevicePrimaryCtxGetState);
  OFFER(cuDevicePrimaryCtxRetain);
  OFFER(cuMemGetAllocationGranularity);
  OFFER(cuMemCreate);
  OFFER(cuMemSetAccess);
#undef OFFER
  return found;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version, std::uint64_t flags,
                                     void* result) {
  const int status = RANKSAN_FORWARD(kRuntime, name, function, version, flags, result);
  if (status == 0) *function = translating(name, *function);
  return status;
}

int cudaGetDriverEntryPoint(const char* name, void** function, std::uint64_t flags, void* result) {
  const int status = RANKSAN_FORWARD(kRuntime, name, function, flags, result);
  if (status == 0) *function = translating(name, *function);
  return status;
}

/// at::DynamicLibrary::sym, with which ATen finds the driver's functions. To hide dlsym itself would reach NCCL too.
void* dynamic_library_sym(void* library, const char* name) asm(RANKSAN_DYNAMIC_LIBRARY_SYM);
void* dynamic_library_sym(void* library, const char* name) {
  void* original = probe::next_symbol(RANKSAN_DYNAMIC_LIBRARY_SYM, "/libtorch_cpu.so");
  return translating(name, reinterpret_cast<decltype(&dynamic_library_sym)>(original)(library, name));
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace ranksan::sharing
