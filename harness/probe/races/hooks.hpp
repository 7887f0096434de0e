// The parts of `start`.
#pragma once

namespace ranksan::probe::race {

/// The accesses of PyTorch's operators.
void hook_operators();
/// Blocks, `record_stream`, and where streams are made.
void hook_allocators();
/// A job may plug in an allocator of its own, up to its first allocation.
void follow_device_allocator();
/// The accesses of collectives, sends and receives, and the order that NCCL gives them.
void hook_nccl();

}  // namespace ranksan::probe::race
