#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "ranksan/launch.hpp"
#include "require.hpp"

namespace ranksan::detail {

/// The store through which a World's ranks find each other.
class Rendezvous {
 public:
  /// Waits for every rank. All of them throw if two claim the same GPU.
  Rendezvous(const Launch& launch, std::chrono::milliseconds timeout, const std::optional<std::string>& gpu_to_claim)
      : launch_(launch) {
    try {
      store_ = connect(timeout);
      if (gpu_to_claim) claim(*gpu_to_claim);
      count_in("arrived");
      store_->wait({"all arrived"});
    } catch (const c10::DistError& error) {
      fail("the job's ", launch.size, " ranks did not all meet at ", launch.master_address, ":", launch.master_port,
           ": ", error.what_without_backtrace());
    }
    if (!store_->check({"refusal"})) return;
    const std::string refusal = store_->get_to_str("refusal");
    leave(/*wait_for_others=*/true);
    fail(refusal);
  }

  const c10::intrusive_ptr<c10d::Store>& store() const { return store_; }

  /// The host waits, since the others may still need the store to connect a group that it is not in.
  void leave(bool wait_for_others) const {
    if (launch_.launcher_hosts_store) return;
    count_in("left");
    if (is_host() && wait_for_others) store_->wait({"all left"});
  }

 private:
  bool is_host() const { return launch_.rank == 0 && !launch_.launcher_hosts_store; }

  c10::intrusive_ptr<c10d::Store> connect(std::chrono::milliseconds timeout) const {
    if (launch_.size == 1) return c10::make_intrusive<c10d::HashStore>();
    // The server stays for the life of the process: a quick rank may reach it for the next World while
    // rank 0 is still in this one. So keys are kept apart by World, and by restart for torchrun's server.
    static auto& server = *new c10::intrusive_ptr<c10d::Store>();
    static int worlds = 0;
    const std::string prefix = c10::str("ranksan/", launch_.restart_count, "/", worlds++);
    const auto store = c10::make_intrusive<c10d::TCPStore>(
        launch_.master_address, c10d::TCPStoreOptions{.port = static_cast<uint16_t>(launch_.master_port),
                                                      .isServer = is_host(),
                                                      .waitWorkers = false,
                                                      .timeout = timeout,
                                                      .multiTenant = true});
    if (is_host()) server = store;
    return c10::make_intrusive<c10d::PrefixStore>(prefix, store);
  }

  // The last rank to do so sets the key "all <counter>".
  void count_in(const std::string& counter) const {
    if (store_->add(counter, 1) == launch_.size) store_->set("all " + counter, std::string("yes"));
  }

  void claim(const std::string& gpu) const {
    const int rank = launch_.rank;
    const int owner = std::stoi(store_->compareSet("gpu " + gpu, std::string(), std::to_string(rank)));
    if (owner == rank) return;
    store_->set("refusal", c10::str("more ranks than GPUs: ranks ", std::min(owner, rank), " and ",
                                    std::max(owner, rank), " see only one GPU, and it is the same one"));
  }

  Launch launch_;
  c10::intrusive_ptr<c10d::Store> store_;
};

}  // namespace ranksan::detail
