#pragma once

#include <dlfcn.h>

#include <atomic>

namespace ranksan::probe {

/// A function of the C library's that the preloaded one takes the place of.
template <typename Function>
struct Hidden {
  const char* name;
  std::atomic<Function*> found = nullptr;

  Function* get() {
    if (found == nullptr) found = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
    return found;
  }
};

}  // namespace ranksan::probe
