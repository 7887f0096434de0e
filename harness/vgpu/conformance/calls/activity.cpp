// CUPTI's activity records, as --trace-kernels reads them. Copies stand for kernels, which need a compiler.
#include <cupti.h>

#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "hold.hpp"

namespace ranksan::conformance {
namespace {

// Later versions of the record begin as this one does.
using Copy = CUpti_ActivityMemcpy5;

std::mutex mutex;
std::vector<Copy> delivered;

void CUPTIAPI give_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = 32 << 10;
  *buffer = static_cast<uint8_t*>(std::calloc(1, *size));
  *most_records = 0;
}

void CUPTIAPI take_buffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
  const std::lock_guard lock(mutex);
  CUpti_Activity* record = nullptr;
  while (used > 0 && cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) delivered.push_back(*reinterpret_cast<Copy*>(record));
  }
  std::free(buffer);
}

std::vector<Copy> flush() {
  must(cuptiActivityFlushAll(0));
  const std::lock_guard lock(mutex);
  return std::exchange(delivered, {});
}

uint64_t now() {
  uint64_t time = 0;
  must(cuptiGetTimestamp(&time));
  return time;
}

const Program kActivity("cupti/activity", 1, [] {
  const char* rule = source::kCupti;
  must(cuptiActivityRegisterCallbacks(give_buffer, take_buffer));
  must(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY));
  const uint64_t began = now();
  defined("enabling records opens a context", has_context(0), false, source::kProbe);
  const cudaStream_t stream = new_stream();
  int *device = device_ints(64), *pinned = pinned_ints(64);
  const auto upload = [&] { must(cudaMemcpyAsync(device, pinned, 256, cudaMemcpyHostToDevice, stream)); };
  upload();
  must(cudaMemcpyAsync(pinned, device, 128, cudaMemcpyDeviceToHost, stream));
  must(cudaDeviceSynchronize());

  std::string seen;
  bool in_time = true;
  // The GPU's clock is fitted to the host's, and not exactly.
  constexpr uint64_t kSlack = 100'000'000;
  for (const Copy& copy : flush()) {
    const bool up = copy.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
    const bool down = copy.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
    seen += "[" + std::to_string(copy.bytes) +
            (up     ? " up"
             : down ? " down"
                    : " ?") +
            " on " + std::to_string(copy.deviceId) + "]";
    in_time = in_time && began < copy.start + kSlack && copy.start <= copy.end && copy.end < now() + kSlack;
  }
  defined("the records of two finished copies", seen, "[256 up on 0][128 down on 0]", rule);
  defined("their times are cuptiGetTimestamp's", in_time, true, rule);

  const auto flush_behind_a_copy = [&] {
    upload();
    defined("records of an unfinished copy", static_cast<int>(flush().size()), 0, rule);
  };
  defined("a flush waits for a busy stream", waits_for_stream(stream, kAtLength, flush_behind_a_copy), false, rule);
  defined("records once it has finished", static_cast<int>(flush().size()), 1, rule);
});

}  // namespace
}  // namespace ranksan::conformance
