// The random numbers that a step draws for its samples, known by their generator's state.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

#include "harness/trace/format/draws.hpp"

namespace ranksan::probe::draws {

/// Dropout's operators and shuffles are not.
bool is_draw(const c10::OperatorName& name);
/// Hooks the draws that no other part has hooked. Such a part calls `note_draw` itself.
void hook();
void note_draw(const c10::OperatorHandle& op, const torch::jit::Stack& stack);

void note_batch(const std::vector<at::Tensor>& inputs);
/// Call before the backward is counted.
void end_step();

enum Generator : std::uint64_t { kCpu, kGpu, kPython, kNumpy, kGenerators };
void note_seeding(Generator generator, bool restored);
void record_augmented(trace::Augmented augmented, Generator generator);

}  // namespace ranksan::probe::draws
