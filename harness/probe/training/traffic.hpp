// What a step's collectives carry, told from their shapes and from the part of the step that issues them. This finds
// the data-parallel ranks of a job that has no wrapper.
#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "harness/trace/format/facts.hpp"

namespace ranksan::probe {

/// A pure account of one process's collectives. Groups are known by their ids, and zero is none.
class Traffic {
 public:
  enum class Phase { kBetweenSteps, kForward, kBackward, kAfterBackward };

  /// The elements of all parameters that train, and of the smallest matrix among them.
  void expect(std::int64_t all, std::int64_t smallest);
  void enter(Phase phase);
  void note_update();
  void note(const trace::Signature& what, const trace::Group& group);
  /// Call as a backward begins, or the job ends, to judge the last one's traffic.
  void settle();

  /// Whether a collective that is issued now may carry gradients.
  bool follows_backward() const { return phase_ == Phase::kBackward || phase_ == Phase::kAfterBackward; }
  /// The group that carried most gradients, when one first did.
  std::uint32_t gradient_group() const { return gradient_group_; }
  /// A group whose ranks add up their activations, as tensor parallelism does.
  std::uint32_t activation_group() const;
  /// Whether the weights were once updated with no gradients reduced.
  bool had_local_update() const { return local_update_; }
  /// Whether the ranks hand each other activations, as to experts or to a classifier that is split among them.
  bool exchanges_activations() const { return exchanges_; }
  /// Whether gradients are scattered, so that a rank may hold only its share of a parameter.
  bool scatters_gradients() const { return scatters_; }
  /// Whether no other rank's numbers can have come into this step's loss.
  bool loss_is_local() const { return loss_is_local_; }

 private:
  struct Use {
    trace::RankList ranks;
    bool sums = false, gathers = false;  ///< Activations, in a forward.
    bool scatters = false;
    // Since the last backward began:
    std::int64_t plain = 0;   ///< Elements in flat buffers, or after the backward. Those are no activations.
    std::int64_t shaped = 0;  ///< The others, which are gradients of either parameters or activations.
  };
  std::int64_t gradients_in(const Use& use) const;

  std::map<std::uint32_t, Use> uses_;
  std::set<int> neighbours_;  ///< In a pipeline or a ring.
  std::set<int> ring_;        ///< Those that get messages inside a backward. A pipeline's come between them.
  // Where no forward is ever seen, all from an update to the next backward is taken for one.
  Phase phase_ = Phase::kForward;
  bool sees_forwards_ = false;
  std::int64_t all_ = 0, smallest_ = 0;
  std::uint32_t gradient_group_ = 0;
  bool updated_ = false, local_update_ = false, exchanges_ = false, scatters_ = false, loss_is_local_ = true;
};

}  // namespace ranksan::probe
