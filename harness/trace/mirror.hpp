#pragma once

#include <cstdint>
#include <filesystem>
#include <map>

#include "harness/trace/layout.hpp"

namespace ranksan::trace {

/// Keeps copies of a folder's growing traces in a folder that other machines read. What a process writes through a
/// memory map may never reach another NFS client, so the copies are made with plain writes, and flushed.
class Mirror {
 public:
  Mirror(std::filesystem::path from, std::filesystem::path to) : from_(std::move(from)), to_(std::move(to)) {}

  /// Copies what is new. After a std::system_error, the next call makes up for it.
  void update();
  /// What Reader::extent() comes to once all that was copied has been read.
  std::uint64_t extent() const;

 private:
  struct Copied {
    std::uint64_t activities = 0;
    std::uint64_t fact_bytes = 0;
    bool signalled = false;
    bool failed = false;
    bool operator==(const Copied&) const = default;
  };

  void copy(const std::filesystem::path& name, const Header& header);

  std::filesystem::path from_;
  std::filesystem::path to_;
  std::map<std::filesystem::path, Copied> copied_;
};

}  // namespace ranksan::trace
