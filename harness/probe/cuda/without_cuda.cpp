// Takes the place of the probe's CUDA files under a CPU-only PyTorch, where no tensor is ever on a GPU.
#include <stdexcept>

#include "harness/probe/c10d/completion_nccl.hpp"
#include "harness/probe/cuda/arrivals.hpp"
#include "harness/probe/cuda/cupti_tracer.hpp"
#include "harness/probe/cuda/fingerprints.hpp"
#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/cuda/producers.hpp"
#include "harness/probe/cuda/streams.hpp"
#include "harness/probe/races/races.hpp"

namespace ranksan::probe {
namespace {

[[noreturn]] void no_gpu() { throw std::logic_error("a CPU-only PyTorch has a tensor on a GPU"); }

}  // namespace

void subscribe_to_cupti() {}
void announce_cupti() {}
void release_cupti() {}
void record_gpu(int) {}
void settle_gpu_events() {}

void race::start() {}
void race::announce() {}
void race::forget() {}
void race::read_on_host(std::int64_t, const char*) {}
std::uint64_t race::begin_host_view(std::int64_t) { return 0; }
void race::end_host_view(std::uint64_t) {}

std::shared_ptr<Producers> find_producers(const at::Tensor&) { return nullptr; }

void describe(const Producers&, trace::NonFinite&) { no_gpu(); }
void time_arrival(const trace::Activity&) { no_gpu(); }
void prepare_nccl(trace::Activity&, const c10d::Backend&) { no_gpu(); }
bool dump_flight_recorder(c10d::Backend&) { no_gpu(); }
void watch_nccl(const trace::Activity&, const c10d::Work*) { no_gpu(); }
bool is_being_captured(c10::Device) { no_gpu(); }
void read_from_gpu(const at::Tensor&, std::function<void(const std::byte*)>) { no_gpu(); }
std::uintptr_t handle_of(c10::Stream) { no_gpu(); }
std::uintptr_t handle_of_current_stream(c10::DeviceIndex) { no_gpu(); }

}  // namespace ranksan::probe
