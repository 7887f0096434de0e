// The library that every process of the job preloads. It links no libtorch, which would cost each
// shell command a second, and loads the probe only where the right libtorch is already present.
#include <dlfcn.h>

#include <climits>
#include <cstdio>
#include <cstring>

#include "harness/install/fit.hpp"
#include "harness/probe/preload/file_listener.hpp"
#include "harness/probe/preload/next_symbol.hpp"
#include "harness/probe/runtime/notes.hpp"

namespace {

void* probe = nullptr;

// The folder of the probe for the job's PyTorch. Unless it is named, this library's own.
std::string_view probe_folder() {
  if (const char* named = std::getenv("RANKSAN_PROBE_FOLDER")) return named;
  Dl_info self{};
  dladdr(&probe, &self);
  return {self.dli_fname, std::strrchr(self.dli_fname, '/')};
}

/// CUPTI serves one tool, and torch.profiler loses its GPU events if it is refused. So the probe yields.
template <typename... Arguments>
int yield_cupti(const char* function, Arguments... arguments) {
  constexpr int kNotInitialized = 15;
  if (probe != nullptr) reinterpret_cast<void (*)()>(dlsym(probe, "ranksan_release_cupti"))();
  void* next = ranksan::probe::next_symbol(function, "/libcupti.so");
  return next != nullptr ? reinterpret_cast<int (*)(Arguments...)>(next)(arguments...) : kNotInitialized;
}

}  // namespace

/// Returns whether the probe is loaded, as the int that ctypes expects by default.
/// `python_library` is null in a C++ program.
extern "C" [[gnu::visibility("default")]] int ranksan_load_probe(const char* python_library) {
  const char* folder = std::getenv("RANKSAN_TRACE");
  const char* libtorch = ranksan::parts::loaded_libtorch();
  if (probe != nullptr || folder == nullptr || libtorch == nullptr) return probe != nullptr ? 1 : 0;

  const std::string_view parts = probe_folder();
  if (!ranksan::parts::fits(parts, libtorch)) {
    ranksan::probe::note_gap(
        "a process was not watched, since it links another PyTorch than was foreseen (set RANKSAN_PYTHON to a Python "
        "that has it)",
        libtorch);
    return 0;
  }
  char path[PATH_MAX];
  std::snprintf(path, sizeof path, "%.*s/libranksan_probe.so", static_cast<int>(parts.size()), parts.data());
  probe = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (probe == nullptr) {
    ranksan::probe::note_gap("the probe did not load", dlerror());
    return 0;
  }
  reinterpret_cast<void (*)(const char*, const char*)>(dlsym(probe, "ranksan_attach"))(folder, python_library);
  ranksan::probe::file_listener =
      static_cast<const ranksan::probe::FileListener*>(dlsym(probe, "ranksan_file_listener"));
  return 1;
}

#pragma GCC visibility push(default)
extern "C" {

int cuptiSubscribe(void* subscriber, void* callback, void* data) {
  return yield_cupti(__func__, subscriber, callback, data);
}

int cuptiSubscribe_v2(void* subscriber, void* callback, void* data, void* parameters) {
  return yield_cupti(__func__, subscriber, callback, data, parameters);
}

int cuptiActivityRegisterCallbacks(void* request, void* complete) { return yield_cupti(__func__, request, complete); }

}  // extern "C"
#pragma GCC visibility pop

[[gnu::constructor]] static void load_into_linked_program() { ranksan_load_probe(nullptr); }
