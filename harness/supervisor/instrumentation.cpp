#include "harness/supervisor/instrumentation.hpp"

#include <unistd.h>

#include "harness/supervisor/installation.hpp"

namespace ranksan::supervisor {

Command instrumented(Command command, const std::filesystem::path& traces, const std::filesystem::path& notes,
                     const WatchOptions& options) {
  Environment& environment = command.environment;
  if (options.virtual_gpus > 0) use_virtual_gpus(environment, options.virtual_gpus, options.gpu_memory, notes);
  environment.preload(library_folder() / "libranksan_preload.so");
  environment.prepend("PYTHONPATH", library_folder() / "python");
  environment.set("RANKSAN_TRACE", traces);
  environment.set("RANKSAN_NOTES", notes);
  environment.set("RANKSAN_SUPERVISOR", std::to_string(getpid()));
  return command;
}

}  // namespace ranksan::supervisor
