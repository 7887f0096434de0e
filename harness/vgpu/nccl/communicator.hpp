// One rank's end of a communicator.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "../runtime/device.hpp"
#include "fabric.hpp"

namespace ranksan::vgpu {

class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  // Who this rank is in a communicator, and the key under which its ranks meet.
  struct Membership {
    uint64_t key;
    int rank;
    int size;
  };

  // Starts to meet the other ranks, on a thread of its own.
  static std::shared_ptr<Communicator> create(const Membership& membership, Device& device, bool blocking);
  static std::shared_ptr<Communicator> find(ncclComm_t handle);
  Communicator(const Membership& membership, Device& device, bool blocking);

  ncclComm_t handle() { return reinterpret_cast<ncclComm_t>(this); }
  int rank() const { return fabric_.rank; }
  int size() const { return fabric_.size; }

  ncclResult_t state() const;
  ncclResult_t wait_until_connected() const { return connected_.get(); }
  void require_connected() const;

  // Waits for all ranks. The size is 0 for NCCL_SPLIT_NOCOLOR.
  Membership split(int color, int key);
  Membership shrink(std::vector<int> excluded);

  ncclRedOp_t add_factor(const Factor& factor);
  Factor factor(ncclRedOp_t reduction);
  void remove_factor(ncclRedOp_t reduction);

  // Runs on a stream's thread.
  void run(std::span<const Operation> operations);
  // A communicator's operations run in the order of their calls, whatever their streams.
  Marker last_work();
  void set_last_work(Marker marker);

  void finalize();
  void abort();
  // Invalidates the handle. Work that is still queued keeps the communicator alive.
  void release();

  Device& device;
  const bool blocking;

 private:
  void connect();

  const uint64_t key_;
  Fabric fabric_;
  std::shared_future<ncclResult_t> connected_;
  std::atomic<bool> finalized_ = false;
  std::mutex mutex_;
  Marker last_work_;
  std::map<ncclRedOp_t, Factor> factors_;
  int next_reduction_ = kPreMulSum;
  int splits_ = 0;
  std::map<std::string, int> shrinks_;
};

}  // namespace ranksan::vgpu
