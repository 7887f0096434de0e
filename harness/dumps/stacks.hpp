#pragma once

#include <vector>

#include "harness/dumps/dump.hpp"
#include "harness/dumps/fields.hpp"

namespace ranksan::dumps {

/// Turns the "frames" of one document's entries into the catalogue's sites.
class StackReader {
 public:
  StackReader(const Document& document, Catalogue& catalogue) : catalogue_(catalogue), hashes_(document.containers()) {}

  /// The index of the site. Autograd's own threads have no frames, so there the thread's name tells of the backward.
  std::uint32_t read(const Field& frames, const Field& thread_name);

 private:
  std::uint64_t hash_of_frame(const Field& frame);

  Catalogue& catalogue_;
  std::vector<std::uint64_t> hashes_;  ///< By container, since a pickle stores each frame once. Zero: not yet known.
};

}  // namespace ranksan::dumps
