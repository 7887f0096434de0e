// The library that every process of the job preloads. It links no libtorch, which would cost each
// shell command a second, and loads the probe only where the right libtorch is already present.
#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <climits>
#include <cstdio>
#include <cstring>

#include "harness/probe/notes.hpp"

namespace {

void* probe = nullptr;

const char* loaded_libtorch() {
  const char* path = nullptr;
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* result) {
        if (!std::string_view(module->dlpi_name).ends_with("/libtorch_cpu.so")) return 0;
        *static_cast<const char**>(result) = module->dlpi_name;
        return 1;
      },
      &path);
  return path;
}

}  // namespace

/// Returns the probe's handle, or null. `python_library` is null in a C++ program.
extern "C" [[gnu::visibility("default")]] void* ranksan_load_probe(const char* python_library) {
  const char* folder = std::getenv("RANKSAN_TRACE");
  const char* libtorch = loaded_libtorch();
  if (probe != nullptr || folder == nullptr || libtorch == nullptr) return probe;

  // libtorch has no stable ABI: in any other build of it the probe could crash the job.
  if (struct stat status{}; stat(libtorch, &status) != 0 || status.st_size != RANKSAN_LIBTORCH_SIZE) {
    ranksan::probe::note_gap("RankSan was built for PyTorch " RANKSAN_TORCH_VERSION
                             " (rebuild it with PYTHON=<the job's python> ci/setup), but the job loads another",
                             libtorch);
    return nullptr;
  }
  Dl_info self{};
  dladdr(&probe, &self);
  char path[PATH_MAX];
  const auto folder_length = static_cast<int>(std::strrchr(self.dli_fname, '/') - self.dli_fname);
  std::snprintf(path, sizeof path, "%.*s/libranksan_probe.so", folder_length, self.dli_fname);
  probe = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (probe == nullptr) {
    ranksan::probe::note_gap("the probe did not load", dlerror());
    return nullptr;
  }
  reinterpret_cast<void (*)(const char*, const char*)>(dlsym(probe, "ranksan_attach"))(folder, python_library);
  return probe;
}

/// CUPTI takes one subscriber, and torch.profiler loses its GPU events if it is refused. So the probe yields.
extern "C" [[gnu::visibility("default")]] int cuptiSubscribe(void* subscriber, void* callback, void* data) {
  if (probe != nullptr) reinterpret_cast<void (*)()>(dlsym(probe, "ranksan_release_cupti"))();
  void* next = dlsym(RTLD_NEXT, "cuptiSubscribe");
  // Python loads extensions locally, where RTLD_NEXT does not look.
  if (Dl_info caller{}; next == nullptr && dladdr(__builtin_return_address(0), &caller) != 0) {
    if (void* library = dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD)) next = dlsym(library, "cuptiSubscribe");
  }
  constexpr int kNotInitialized = 15;
  if (next == nullptr) return kNotInitialized;
  return reinterpret_cast<int (*)(void*, void*, void*)>(next)(subscriber, callback, data);
}

[[gnu::constructor]] static void load_into_linked_program() { ranksan_load_probe(nullptr); }
