#pragma once

#include <stdexcept>

namespace ranksan {

/// Wrong use or set-up of this library. Failures inside libtorch keep their own type, c10::Error.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace ranksan
