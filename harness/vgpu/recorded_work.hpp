#pragma once

#include <driver_types.h>

#include <cstddef>
#include <memory>
#include <string_view>

namespace ranksan::vgpu {

// While a tool collects CUPTI's activity records, all that the stream is given in this scope becomes one of them.
class RecordedWork {
 public:
  RecordedWork(cudaStream_t stream, std::string_view kernel);
  RecordedWork(cudaStream_t stream, void* target, const void* source, size_t size);
  RecordedWork(const RecordedWork&) = delete;
  ~RecordedWork();

  struct Work;

 private:
  std::shared_ptr<Work> work_;  // Null if nobody collects.
};

}  // namespace ranksan::vgpu
