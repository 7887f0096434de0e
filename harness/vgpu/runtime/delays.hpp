// With a seed, streams run as late as CUDA allows: work starts only when something waits for it. Whenever the host
// waits, the seed picks other streams to run first. One stream computes at a time, so a seed repeats its results.
#pragma once

#include "stream.hpp"

namespace ranksan::vgpu {

// Lists a stream, if there is a seed.
void delay(const std::shared_ptr<Stream>& stream);

void wait_on_host(const Marker& marker);
// Whether it has been reached. A host that keeps asking gets there in the end.
bool query(const Marker& marker);
// Another rank may be waiting for this, so it is not held while this process stands still.
void owe(const Marker& marker);

}  // namespace ranksan::vgpu
