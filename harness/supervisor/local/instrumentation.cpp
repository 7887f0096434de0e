#include "harness/supervisor/local/instrumentation.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <cmath>
#include <stdexcept>

#include "harness/gpus/shared_gpu.hpp"
#include "harness/gpus/virtual_gpus.hpp"
#include "harness/install/installation.hpp"
#include "harness/trace/secrets/secrets.hpp"

namespace ranksan::supervisor {

os::Command with_parts(os::Command command, const WatchOptions& options) {
  os::Environment& environment = command.environment;
  for (const char* name : {"RANKSAN_PYTORCH", "RANKSAN_TORCH_ROOT", "RANKSAN_PROBE_FOLDER", "RANKSAN_VGPU_FOLDER"})
    environment.unset(name);
  // Where none is foreseen, the first process to import one gets its parts itself.
  const auto pytorch = install::pytorch_of(command);
  if (!pytorch) return command;
  if (options.virtual_gpus > 0) {
    const std::filesystem::path folder = install::part_folder(*pytorch, install::Part::kVirtualGpus);
    environment.preload(folder / "libcuda.so.1");
    environment.set("RANKSAN_VGPU_FOLDER", folder);
  }
  environment.set("RANKSAN_PROBE_FOLDER", install::part_folder(*pytorch, install::Part::kProbe));
  environment.set("RANKSAN_PYTORCH", pytorch->identity);
  environment.set("RANKSAN_TORCH_ROOT", pytorch->root);
  return command;
}

os::Command instrumented(os::Command command, const std::filesystem::path& traces, const std::filesystem::path& notes,
                         const WatchOptions& options) {
  os::Environment& environment = command.environment;
  if (options.virtual_gpus > 0) gpus::use_virtual_gpus(environment, options.virtual_gpus, options.gpu_memory, notes);
  if (options.share_gpu) gpus::use_shared_gpu(environment, options.virtual_gpus > 0);
  if (options.trace_kernels) environment.set("RANKSAN_TRACE_KERNELS", "1");
  if (options.check_races.value_or(options.virtual_gpus > 0)) {
    environment.set("RANKSAN_CHECK_RACES", "1");
  } else {
    environment.unset("RANKSAN_CHECK_RACES");
  }
  if (options.virtual_gpus > 0) environment.set("RANKSAN_STREAM_SEED", std::to_string(options.stream_seed));
  environment.preload(install::library_folder() / "libranksan_preload.so");
  environment.prepend("PYTHONPATH", install::startup_folder());
  environment.set("RANKSAN_TRACE", traces);
  environment.set("RANKSAN_NOTES", notes);
  environment.set("RANKSAN_SUPERVISOR", std::to_string(getpid()));
  return command;
}

trace::Launch describe_launch(const os::Command& command, const WatchOptions& options, trace::Launch launch) {
  if (std::isnan(options.stall_timeout)) throw std::invalid_argument("--stall-timeout must be a number of seconds");
  utsname machine{};
  uname(&machine);
  launch.host = machine.nodename;
  launch.command = trace::without_secrets(command.arguments);
  launch.directory = std::filesystem::current_path() / command.directory;
  launch.virtual_gpus = options.virtual_gpus;
  launch.stall_timeout = static_cast<trace::Nanos>(options.stall_timeout * trace::kSecond);
  launch.leaves_stalls = !options.ends_stalls && !options.disposable;
  launch.share_gpu = options.share_gpu;
  return launch;
}

}  // namespace ranksan::supervisor
