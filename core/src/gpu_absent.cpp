#include "backends.hpp"
#include "gpu.hpp"
#include "require.hpp"

namespace ranksan::detail {
namespace {

[[noreturn]] void refuse() { fail("this PyTorch is a CPU-only build, and has no GPUs"); }

}  // namespace

int gpu_count() { return 0; }
c10::DeviceIndex current_gpu() { refuse(); }
void select_gpu(c10::DeviceIndex) { refuse(); }
std::string gpu_identity(c10::DeviceIndex) { refuse(); }

void add_nccl(c10d::ProcessGroup&, const GroupState&, const c10::intrusive_ptr<c10d::Store>&) { refuse(); }

}  // namespace ranksan::detail
