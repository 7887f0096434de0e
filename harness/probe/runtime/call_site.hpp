// Where in the job's code the calling thread is.
#pragma once

#include <span>

#include "harness/probe/runtime/python_frames.hpp"
#include "harness/trace/format/layout.hpp"

namespace ranksan::probe {

/// From now on, sites are Python stacks.
void use_python_frames(const PythonFrames* frames);
/// Null in a C++ program.
const PythonFrames* python_frames();

/// On an autograd thread, this is under the line that called backward.
trace::SiteId current_site();

/// A site that only this process knows, for events that are too many to give each a place in the trace. Zero: unknown.
using LocalSite = std::uint32_t;
LocalSite current_local_site();
trace::SiteId record_local_site(LocalSite site);

/// For a signal handler. `addresses` begin with the instruction that faulted. Returns the depth.
std::uint32_t fill_fixed_frames(std::span<trace::FixedFrame> frames, std::span<void*> addresses) noexcept;

}  // namespace ranksan::probe
