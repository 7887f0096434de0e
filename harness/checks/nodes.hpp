// Nodes that vanish, fail, never start, or are watched elsewhere.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/checks/finding.hpp"
#include "harness/checks/scene.hpp"

namespace ranksan::checks {

/// As in "node 1 (gpu-07)".
std::string describe_node(const trace::Node& node);
/// The nodes that the job needs and that left no trace, as in "nodes 2-3". Empty if there are none.
std::string describe_absent_nodes(const trace::Job& job, const std::vector<trace::World>& worlds);

bool has_vanished(const Scene& scene, int rank);
bool has_vanished_node(const trace::Job& job);

/// Takes a finding that only tells what the ranks felt, a wait or a broken connection, and gives the node that is
/// behind it, if there is one. Ranks that are watched elsewhere are not blamed.
Finding trace_to_node(const Scene& scene, Finding felt);

/// Notes where the ranks to blame are, in a job of several nodes.
void note_nodes(const Scene& scene, Finding& finding);

/// For a job in which no rank is to blame.
std::optional<Finding> check_nodes(const trace::Job& job, const std::vector<trace::World>& worlds);

/// What is not known about the nodes.
std::vector<std::string> node_gaps(const trace::Job& job, const std::vector<trace::World>& worlds);

}  // namespace ranksan::checks
