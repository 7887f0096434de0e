// NCCL's calls that make, describe and end communicators.
#include <cstdlib>
#include <cstring>
#include <random>

#include "../runtime/cupti.hpp"
#include "../services.hpp"
#include "error.hpp"
#include "group.hpp"

namespace ranksan::vgpu {
namespace {

bool is_blocking(const ncclConfig_t* config, bool otherwise) {
  constexpr ncclConfig_t kInitial = NCCL_CONFIG_INITIALIZER;
  if (config && config->magic != kInitial.magic) {
    fail_argument("ncclConfig_t argument not initialized via NCCL_CONFIG_INITIALIZER");
  }
  if (config && config->blocking != NCCL_CONFIG_UNDEF_INT && config->blocking != 0 && config->blocking != 1) {
    fail_argument("Invalid config blocking attribute value " + std::to_string(config->blocking));
  }
  if (const char* forced = std::getenv("NCCL_COMM_BLOCKING")) return std::strcmp(forced, "0") != 0;
  return config == nullptr || config->blocking == NCCL_CONFIG_UNDEF_INT ? otherwise : config->blocking != 0;
}

uint64_t key_of(const ncclUniqueId& id) {
  uint64_t key = 0;
  std::memcpy(&key, id.internal, sizeof key);
  return key;
}

ncclResult_t join(ncclComm_t* handle, const Communicator::Membership& membership, Device& device, bool blocking) {
  output(handle, "newcomm") = nullptr;
  const auto communicator = Communicator::create(membership, device, blocking);
  *handle = communicator->handle();
  return await_connection(communicator);
}

template <class Body>
ncclResult_t with_communicator(ncclComm_t handle, Body&& body) {
  return nccl_call([&] {
    body(*Communicator::find(handle));
    return ncclSuccess;
  });
}

// A description is not there until the set-up is over.
template <class Read>
ncclResult_t describe(ncclComm_t handle, int* answer, Read&& read) {
  return with_communicator(handle, [&](Communicator& communicator) {
    communicator.require_connected();
    output(answer, "output") = read(communicator);
  });
}

ncclResult_t refuse_call(const char* what, const char* way_out) {
  return nccl_call([&]() -> ncclResult_t { throw NcclError{ncclInvalidUsage, report_unsupported(what, way_out)}; });
}

ncclResult_t refuse_device_interface() {
  return refuse_call("NCCL's device interface (symmetric memory)", "use torch.distributed's ordinary collectives");
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  if (version == nullptr) return ncclInvalidArgument;
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (id == nullptr) return ncclInvalidArgument;
  std::random_device entropy;
  const uint32_t key[] = {entropy(), entropy()};
  *id = {};
  std::memcpy(id->internal, key, sizeof key);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return grouped_call([&] {
    Device& device = active_device();
    output(comm, "newcomm") = nullptr;
    return join(comm, {key_of(id), rank, size}, device, is_blocking(config, true));
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(comm, size, id, rank, nullptr);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count, ncclUniqueId* ids,
                                      ncclConfig_t* config) {
  if (id_count < 1 || id_count > size || ids == nullptr) return ncclInvalidArgument;
  return ncclCommInitRankConfig(comm, size, ids[0], rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* ordinals) {
  return nccl_call([&] {
    if (comms == nullptr || size < 0) fail_argument("Invalid device count requested : " + std::to_string(size));
    std::vector<Device*> devices;
    restore_callers_device();
    for (int rank = 0; rank < size; ++rank) {
      const int ordinal = ordinals ? ordinals[rank] : rank;
      if (ordinals && (ordinal < 0 || ordinal >= device_count())) {
        fail_argument("Invalid device " + std::to_string(ordinal));
      }
      devices.push_back(&device_at(ordinal));
    }
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    ncclGroupStart();
    for (int rank = 0; rank < size; ++rank) join(&comms[rank], {key_of(id), rank, size}, *devices[rank], true);
    return ncclGroupEnd();
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child, ncclConfig_t* config) {
  return grouped_call([&] {
    restore_callers_device();
    const auto parent = Communicator::find(comm);
    parent->require_connected();
    output(child, "newcomm") = nullptr;
    const Communicator::Membership membership = parent->split(color, key);
    if (membership.size == 0) return ncclSuccess;
    return join(child, membership, parent->device, is_blocking(config, parent->blocking));
  });
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int count, ncclComm_t* child, ncclConfig_t* config,
                            int flags) {
  return grouped_call([&] {
    restore_callers_device();
    const auto parent = Communicator::find(comm);
    if (excluded == nullptr || count < 1) fail_argument("excludeRanksList is empty");
    const Communicator::Membership membership = parent->shrink({excluded, excluded + count});
    if (flags & NCCL_SHRINK_ABORT) parent->abort();
    return join(child, membership, parent->device, is_blocking(config, parent->blocking));
  });
}

// Registration only makes real transfers faster.
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buffer, size_t, ncclWindow_t* window, int) {
  return with_communicator(comm, [&](Communicator&) { *window = static_cast<ncclWindow_t>(buffer); });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t) {
  return with_communicator(comm, [](Communicator&) {});
}
#endif

ncclResult_t ncclCommRegister(const ncclComm_t comm, void* buffer, size_t, void** registration) {
  return with_communicator(comm, [&](Communicator&) { *registration = buffer; });
}

ncclResult_t ncclCommDeregister(const ncclComm_t comm, void*) {
  return with_communicator(comm, [](Communicator&) {});
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return with_communicator(comm, [](Communicator& communicator) {
    communicator.finalize();
    block_host(communicator.last_work());
    if (communicator.blocking) restore_callers_device();
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return with_communicator(comm, [](Communicator& communicator) {
    block_host(communicator.last_work());
    communicator.release();
    restore_callers_device();
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return with_communicator(comm, [](Communicator& communicator) {
    communicator.abort();
    communicator.release();
    restore_callers_device();
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return with_communicator(comm,
                           [&](Communicator& communicator) { output(state, "asyncError") = communicator.state(); });
}

ncclResult_t ncclCommCount(const ncclComm_t comm, int* size) {
  return describe(comm, size, [](Communicator& communicator) { return communicator.size(); });
}

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int* rank) {
  return describe(comm, rank, [](Communicator& communicator) { return communicator.rank(); });
}

ncclResult_t ncclCommCuDevice(const ncclComm_t comm, int* ordinal) {
  return describe(comm, ordinal, [](Communicator& communicator) { return communicator.device.ordinal; });
}

ncclResult_t ncclMemAlloc(void** pointer, size_t size) {
  return cudaMalloc(pointer, size) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclMemFree(void* pointer) {
  return cudaFree(pointer) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclCommRevoke(ncclComm_t, int) { return refuse_call("ncclCommRevoke", "abort the communicator"); }
ncclResult_t ncclDevCommCreate() { return refuse_device_interface(); }
ncclResult_t ncclDevCommDestroy() { return refuse_device_interface(); }

}  // extern "C"
}  // namespace ranksan::vgpu
