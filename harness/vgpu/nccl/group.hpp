// Calls between ncclGroupStart and ncclGroupEnd take effect together. Any other call is a group of one.
#pragma once

#include <memory>

#include "communicator.hpp"

namespace ranksan::vgpu {

// Like `nccl_call`, but a failure inside a group fails the whole group, and none of it runs.
ncclResult_t grouped_call(const std::function<ncclResult_t()>& body);

// NCCL ends most calls by selecting the caller's device again, which opens a context there.
void restore_callers_device();

ncclResult_t submit(std::shared_ptr<Communicator> communicator, cudaStream_t stream, const Operation& operation);

// Waits for a blocking communicator to connect, now or at the end of the group.
ncclResult_t await_connection(std::shared_ptr<Communicator> communicator);

}  // namespace ranksan::vgpu
