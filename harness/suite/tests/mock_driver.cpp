// Answers as libcuda.so.1 would on a machine with MOCK_GPUS GPUs. It can run nothing. Its GPUs have the UUIDs of the
// virtual ones, so that a test can put those in their place.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

int setting(const char* name, int usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : usual;
}

template <typename Value>
int give(Value* place, Value value) {
  *place = value;
  return 0;
}

}  // namespace

extern "C" {

int cuInit(unsigned) {
  if (setting("MOCK_CRASH", 0) != 0) raise(SIGKILL);
  return setting("MOCK_STATUS", 0);
}

int cuGetErrorString(int, const char** text) { return give(text, "a mock error"); }
int cuDriverGetVersion(int* version) { return give(version, setting("MOCK_CUDA", 99000)); }
int cuDeviceGetCount(int* count) { return give(count, setting("MOCK_GPUS", 1)); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceTotalMem_v2(std::size_t* bytes, int) { return give(bytes, std::size_t{80} << 30); }

int cuDeviceGetName(char* name, int size, int) {
  std::snprintf(name, size, "Mock GPU");
  return 0;
}

int cuDeviceGetUuid_v2(char* uuid, int device) {
  uuid[0] = static_cast<char>(device);
  std::memcpy(uuid + 1, "ranksanvirtual", 15);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
  constexpr int kComputeMode = 20, kCapabilityMajor = 75;
  return give(value, attribute == kComputeMode ? setting("MOCK_MODE", 0) : attribute == kCapabilityMajor ? 9 : 0);
}

}  // extern "C"
