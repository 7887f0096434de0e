// Where RankSan's other files are, and its parts for a PyTorch.
//
// A part links libtorch, or is compiled with its CUDA's headers, so it fits one build of PyTorch. The installation
// holds parts for some. Those for any other are built on first use, into the user's cache.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness/os/command.hpp"

namespace ranksan::install {

inline std::filesystem::path installation_prefix() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}
/// Holds what fits every PyTorch: the preloaded library, and python/.
inline std::filesystem::path library_folder() { return installation_prefix() / "lib/ranksan"; }
/// On PYTHONPATH, it starts RankSan in each Python process.
inline std::filesystem::path startup_folder() { return library_folder() / "python/startup"; }
inline std::filesystem::path share_folder() { return installation_prefix() / "share/ranksan"; }

/// A program that is installed with RankSan, such as py-spy. Where it is not, the bare name, for PATH to find.
std::filesystem::path find_tool(const std::string& name);

/// For a Python or ldd to say which PyTorch it finds. That takes milliseconds, or seconds on a cold network file
/// system.
constexpr std::chrono::minutes kQueryLimit{1};

enum class Part { kProbe, kVirtualGpus, kScenarios };

struct PyTorch {
  std::filesystem::path python;
  std::string version;                                 ///< As in "2.11.0+cu130".
  std::string cuda;                                    ///< As in "13.0". Empty in a CPU-only build.
  std::string identity;                                ///< Equal where the same parts fit.
  std::filesystem::path root;                          ///< The folder `torch`.
  std::vector<std::filesystem::path> library_folders;  ///< Of libtorch and of the CUDA runtime.
  std::map<Part, std::filesystem::path> parts;         ///< Those that were built when it was looked at.
  std::map<Part, std::string> obstacles;               ///< Why others cannot be built. The rest probably can.

  bool has_cuda() const { return !cuda.empty(); }
};

/// There is no PyTorch, or RankSan cannot have a part for it. The text says why, and what to do.
struct UnfitPyTorch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What `python` would import, in the environment and directory of `command`. Takes milliseconds: it imports no torch.
std::optional<PyTorch> pytorch_in(const std::filesystem::path& python, const os::Command& command = {});
/// The one that the command is likely to load, if there is any. See "Which PyTorch" in docs/installing.md.
std::optional<PyTorch> pytorch_of(const os::Command& command);
/// For scenarios and the doctor, which bring no command of the user's. Throws UnfitPyTorch if there is none.
PyTorch default_pytorch();

/// The folder of libranksan_probe.so, of libcuda.so.1, or of the built-in scenarios with their programs.
/// Builds the part if it must, and says so on the standard error. Throws UnfitPyTorch.
std::filesystem::path part_folder(const PyTorch& pytorch, Part part);
/// Where to run the scenario in `folder`: there, unless it is a built-in one with a C++ program.
/// With a CPU-only PyTorch, those that need GPUs have no program.
std::filesystem::path scenario_folder(const PyTorch& pytorch, const std::filesystem::path& folder);
/// Makes `python`, `torchrun` and the built-in C++ programs of this command load that PyTorch.
void use_pytorch(const PyTorch& pytorch, os::Command& command);

}  // namespace ranksan::install
