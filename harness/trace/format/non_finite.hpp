// NaN and Inf. Most do no harm, so a process tells of one only when it finds its weights spoilt.
#pragma once

#include <cstdint>
#include <string>

#include "harness/trace/format/activity.hpp"
#include "harness/trace/format/declare.hpp"

namespace ranksan::trace {

/// Recorded each time that the count has doubled.
struct NumbersChecked {
  std::uint32_t steps = 0;
  RANKSAN_FACT(50, kEssential, steps)
};

/// An operator that made NaN or Inf. Only virtual GPUs show it.
struct Producer {
  std::string operation;   ///< Empty if it is not known.
  SiteId site = 0;         ///< For one of a backward, that of the forward's operator, if that is known.
  std::string node;        ///< The autograd node that it ran in.
  bool inherited = false;  ///< Its input had the value already: from the host, or from another rank.
  RANKSAN_FIELDS(operation, site, node, inherited)
};

/// The first NaN or Inf since the process last knew its weights to be finite. A later fact takes this one's place.
struct NonFinite {
  // In the order in which a step comes to them. The last says that none was seen before the weights had it.
  static constexpr const char* kInput = "input";
  static constexpr const char* kLoss = "loss";
  static constexpr const char* kGradient = "gradient";
  static constexpr const char* kUpdate = "update";

  std::string stage;  ///< Empty: the weights are finite again.
  std::uint32_t step = 0;
  std::uint32_t reduction = 0;  ///< Which of the step's reductions the gradient was about to enter, from 1.
  bool nan = false;
  SiteId site = 0;
  std::string parameter;  ///< Whose gradient it was, if that is known.
  Producer producer;
  Producer of_inf;  ///< Where the producer made NaN of an Inf: what made that.
  std::string weight;
  std::uint32_t weight_step = 0;  ///< After which the weight was found so.
  SiteId update_site = 0;
  RANKSAN_FACT(51, kEssential, stage, step, reduction, nan, site, parameter, producer, of_inf, weight, weight_step,
               update_site)
};

}  // namespace ranksan::trace
