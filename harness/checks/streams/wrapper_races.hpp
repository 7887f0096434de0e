// DDP that is built on a side stream gives a mismatch, and often races too. That is one cause, with one fix.
#pragma once

#include <algorithm>

#include "harness/checks/streams/missing_wait.hpp"

namespace ranksan::checks {

/// Whether one of its accesses was made on a side stream by the constructor of one of the process's wrappers.
inline bool is_of_wrapper(const trace::Job& job, const trace::Process& process, const trace::StreamRace& race) {
  return std::ranges::any_of(process.models, [&](const auto& model) {
    const trace::Frame* call = calling_frame(job.stack(model.second.site));
    const auto is_inside = [&](const trace::RacingAccess& access) {
      return access.on == trace::RacingAccess::kSide &&
             std::ranges::any_of(job.stack(access.site), [&](const trace::Frame& it) {
               return it.line == call->line && it.file == call->file;
             });
    };
    return model.second.wrapper == "DDP" && call != nullptr && (is_inside(race.earlier) || is_inside(race.later));
  });
}

}  // namespace ranksan::checks
