// What a call site says: the user's line, and the loops and branches around it.
#pragma once

#include <string>

#include "harness/checks/finding.hpp"
#include "harness/checks/scene.hpp"

namespace ranksan::checks {

/// Adds a location, or adds the rank to an equal one. Does nothing once the finding has its eight.
void locate(Finding& finding, const Scene& scene, int rank, trace::SiteId site, std::string action);
void locate(Finding& finding, int rank, const trace::Stack& stack, std::string action);
/// The same for the user's next frame out, unless that only starts the program.
void locate_caller(Finding& finding, const Scene& scene, int rank, trace::SiteId site);
/// Where the loader, and its sampler, of a pass were built.
void locate_loader(Finding& finding, const Scene& scene, int rank, std::uint32_t pass);
void locate_model(Finding& finding, const Scene& scene, int rank, const trace::Model& model);

/// Turns "waits" into "wait" where a location has several ranks. Call it once all are added.
void conjugate(Finding& finding);

/// As in "train.py:42", or empty.
std::string user_line(const trace::Stack& stack);

enum class InLoop { kUnknown, kOutside, kBeforeStep, kFromStepOn };
/// Where `site` lies in the innermost loop around `step`, if such a loop is known.
InLoop place_in_loop(const trace::Stack& site, const trace::Stack& step);

/// Whether `step` is in a loop, and `site` is in none of the loops around it.
bool is_past_all_loops(const trace::Stack& site, const trace::Stack& step);

enum class Condition { kNone, kSome, kOnRank };
/// The strongest condition in the user's code that `site` is under and `other` is not.
Condition condition_on(const trace::Stack& site, const trace::Stack& other);

}  // namespace ranksan::checks
