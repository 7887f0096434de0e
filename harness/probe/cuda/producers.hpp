// Follows NaN and Inf from operator to operator. That reads every result, which the host can do only on virtual GPUs.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>

#include "harness/probe/runtime/call_site.hpp"
#include "harness/trace/format/non_finite.hpp"

namespace ranksan::probe {

/// What made a tensor's NaN or Inf.
struct Producers;

bool follows_producers();
/// Call once the operator's kernel has been launched on the GPU's current stream.
void follow_operator(const char* operation, LocalSite site, c10::DeviceIndex gpu, std::span<const at::Tensor> inputs,
                     std::span<const at::Tensor> outputs);
/// It is filled in when the current stream gets there. Null where producers are not followed.
std::shared_ptr<Producers> find_producers(const at::Tensor& tensor);
void describe(const Producers& producers, trace::NonFinite& fact);

}  // namespace ranksan::probe
