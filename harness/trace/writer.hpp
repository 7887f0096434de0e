#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

#include "harness/trace/descriptor.hpp"
#include "harness/trace/facts.hpp"
#include "harness/trace/layout.hpp"

namespace ranksan::trace {

/// Writes one trace file through a shared mapping, so what is written outlives a killed process.
/// Not thread-safe. Once it cannot write, it notes why in the file and ignores further events.
class Writer {
 public:
  /// Throws std::system_error if the file cannot be made.
  explicit Writer(const std::filesystem::path& path, std::uint32_t ring_capacity = kRingCapacity);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  void write(const Activity& activity);
  void write(const Fact& fact);
  void stop(std::string_view reason);
  bool stopped() const { return header().failure[0] != '\0'; }
  /// For a signal handler to fill in.
  FatalSignal& fatal_signal() { return header().signal; }

 private:
  Header& header() const { return *reinterpret_cast<Header*>(bytes_); }
  bool reserve(std::uint64_t& reserved_end, std::uint64_t needed_end, std::uint64_t limit);

  Descriptor file_;
  std::size_t mapped_size_;
  std::byte* bytes_;
  std::uint64_t ring_end_ = kRingOffset;
  std::uint64_t facts_end_;
};

}  // namespace ranksan::trace
