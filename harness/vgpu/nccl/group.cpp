#include "group.hpp"

#include <algorithm>

#include "../recorded_work.hpp"
#include "../runtime/delays.hpp"
#include "../runtime/system.hpp"
#include "error.hpp"

namespace ranksan::vgpu {
namespace {

// A group's operations on one communicator. They run as one piece of work on the first of their streams.
struct Batch {
  std::shared_ptr<Communicator> communicator;
  std::vector<Stream*> streams;
  std::vector<Operation> operations;
};

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::vector<Batch> batches;
  std::vector<std::shared_ptr<Communicator>> connecting;
};

thread_local Group open_group;

// Side by side, since a peer may have issued them in another order.
void run_batches(const std::vector<Batch>& batches) {
  std::vector<std::thread> helpers;
  for (const Batch& batch : std::span(batches).subspan(1)) {
    helpers.push_back(background_thread("vgpu-nccl", [&batch] { batch.communicator->run(batch.operations); }));
  }
  batches.front().communicator->run(batches.front().operations);
  for (std::thread& helper : helpers) helper.join();
}

void launch(Stream& lead, std::vector<Batch> batches) {
  for (const Batch& batch : batches) {
    lead.wait_for(batch.communicator->last_work());
    for (Stream* stream : batch.streams) lead.wait_for(stream->end());
  }
  const auto shared = std::make_shared<const std::vector<Batch>>(std::move(batches));
  {
    const RecordedWork recorded(reinterpret_cast<cudaStream_t>(&lead), "NCCL kernel");
    lead.enqueue_wait([shared] { run_batches(*shared); });
  }
  const Marker end = lead.end();
  owe(end);
  for (const Batch& batch : *shared) {
    batch.communicator->set_last_work(end);
    for (Stream* stream : batch.streams) stream->wait_for(end);
  }
}

ncclResult_t close_if_outermost() {
  if (open_group.depth > 0) return ncclSuccess;
  Group group = std::exchange(open_group, {});
  if (group.error != ncclSuccess) return group.error;
  const auto is_launched = [](const Batch& batch) {
    return batch.communicator->blocking && batch.communicator->size() > 1;
  };
  if (std::ranges::any_of(group.batches, is_launched)) restore_callers_device();

  std::map<Stream*, std::vector<Batch>> by_lead;
  for (Batch& batch : group.batches) by_lead[batch.streams.front()].push_back(std::move(batch));
  for (auto& [lead, batches] : by_lead) launch(*lead, std::move(batches));

  ncclResult_t result = ncclSuccess;
  for (const auto& communicator : group.connecting) {
    const ncclResult_t state = communicator->blocking ? communicator->wait_until_connected() : ncclInProgress;
    if (result == ncclSuccess) result = state;
  }
  return result;
}

void leave_group() {
  if (open_group.depth == 0) throw NcclError{ncclInvalidUsage, "ncclGroupEnd: not in a group call."};
  --open_group.depth;
}

}  // namespace

void restore_callers_device() { active_device(); }

ncclResult_t grouped_call(const std::function<ncclResult_t()>& body) {
  const ncclResult_t result = nccl_call(body);
  if (open_group.depth > 0 && result != ncclSuccess && result != ncclInProgress) open_group.error = result;
  return result;
}

ncclResult_t submit(std::shared_ptr<Communicator> communicator, cudaStream_t handle, const Operation& operation) {
  Stream& stream =
      stream_for_work(handle ? handle : reinterpret_cast<cudaStream_t>(&communicator->device.default_stream()));
  if (stream.device != communicator->device.ordinal) {
    throw NcclError{ncclUnhandledCudaError, "Cuda failure 'invalid resource handle': the stream is on another device"};
  }
  auto batch = std::ranges::find(open_group.batches, communicator, &Batch::communicator);
  if (batch == open_group.batches.end()) batch = open_group.batches.insert(batch, {std::move(communicator)});
  if (std::ranges::count(batch->streams, &stream) == 0) batch->streams.push_back(&stream);
  batch->operations.push_back(operation);
  return close_if_outermost();
}

ncclResult_t await_connection(std::shared_ptr<Communicator> communicator) {
  open_group.connecting.push_back(std::move(communicator));
  return close_if_outermost();
}

extern "C" {

ncclResult_t ncclGroupStart() {
  ++open_group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return nccl_call([] {
    leave_group();
    return close_if_outermost();
  });
}

// Drops the group's operations. A negative time is NCCL's "unknown".
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simulation) {
  return nccl_call([&] {
    leave_group();
    if (open_group.depth > 0) return ncclSuccess;
    constexpr ncclSimInfo_t kInitial = NCCL_SIM_INFO_INITIALIZER;
    if (simulation && simulation->magic != kInitial.magic) {
      open_group = {};
      fail_argument("ncclSimInfo_t argument not initialized via NCCL_SIM_INFO_INITIALIZER");
    }
    open_group.batches.clear();
    if (simulation) simulation->estimatedTime = NCCL_UNDEF_FLOAT;
    return close_if_outermost();
  });
}

}  // extern "C"
}  // namespace ranksan::vgpu
