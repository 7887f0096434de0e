// Processes that try to form a group together.
#pragma once

#include <string>
#include <vector>

#include "harness/model/world.hpp"

namespace ranksan::model {

/// In the order of their coming. Each has a `rendezvous`, and waits in vain, has failed or has left.
using Meeting = std::vector<const Process*>;

/// Those in which some process has not got through.
std::vector<Meeting> unfinished_meetings(const trace::Job& job);

/// Whether it has completed a collective. The creation of a group proves less: NCCL connects only at first use, and
/// Gloo lets a rank go once it has the peers that it expects itself.
bool has_met(const Process& process);
/// What it waits in or failed in. Null if nothing, or if it has met.
const Collective* unanswered(const Process& process);

bool is_loopback(const std::string& host);
/// Equal for processes that are sure to use one store. Empty if it is not known.
std::string store_of(const Process& process);
/// As in "127.0.0.1:29500", or a file's path.
std::string address_of(const trace::Rendezvous& rendezvous);

}  // namespace ranksan::model
