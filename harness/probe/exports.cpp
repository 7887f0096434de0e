// The probe's interface to the preloaded library and to the Python package.
#include <torch/csrc/autograd/variable.h>

#include <span>

#include "harness/probe/c10d/groups.hpp"
#include "harness/probe/c10d/tap.hpp"
#include "harness/probe/c10d/timeouts.hpp"
#include "harness/probe/cuda/cupti_tracer.hpp"
#include "harness/probe/cuda/gpus.hpp"
#include "harness/probe/files/opens.hpp"
#include "harness/probe/numerics/settings.hpp"
#include "harness/probe/numerics/step_recorder.hpp"
#include "harness/probe/races/races.hpp"
#include "harness/probe/runtime/call_site.hpp"
#include "harness/probe/runtime/exits.hpp"
#include "harness/probe/runtime/python_bindings.hpp"
#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/runtime/threads.hpp"
#include "harness/probe/training/cpp_hooks.hpp"
#include "harness/probe/training/draws.hpp"
#include "harness/probe/training/models.hpp"
#include "harness/probe/training/non_finite.hpp"
#include "harness/probe/training/own_operators.hpp"
#include "harness/probe/training/samples.hpp"
#include "harness/probe/training/schedule.hpp"
#include "harness/trace/secrets/secrets.hpp"

using namespace ranksan;
using namespace ranksan::probe;
using std::int64_t;
using Word = std::uint64_t;

namespace {

thread_local std::vector<at::Tensor> inputs;  // Of the forward that is about to begin.

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void ranksan_attach(const char* folder, const char* python_library) {
  start_recording(folder, python_library != nullptr ? python_library : "");
  guarded(kExits, watch_exits);
  guarded(kCollectives, tap_collectives);
  race::start();
  guarded(kTraining, draws::hook);
  guarded(kGpus, subscribe_to_cupti);
  guarded(numerics::kNumerics, numerics::start);
  if (python_library == nullptr) guarded(kCollectives, hook_cpp_training);
}

void ranksan_release_cupti() { release_cupti(); }

void ranksan_use_python(const PythonFrames* frames, void (*exception_reporter)()) {
  use_python_frames(frames);
  use_exception_reporter(exception_reporter);
}

}  // extern "C"
#pragma GCC visibility pop

// Only Python calls these, so the compiler warns of one that the table below lacks.
namespace {

void ranksan_hook_failed(const char* module, const char* reason) {
  static constexpr std::pair<std::string_view, Part> kParts[] = {
      {"groups", kCollectives}, {"threads", kThreads},      {"loaders", kLoaders},
      {"records", kLoaders},    {"exits", kExits},          {"numerics.hooks", numerics::kNumerics},
      {"races", race::kRaces},  {"channels", files::kFiles}};
  const auto found = std::ranges::find(kParts, module, [](const auto& it) { return it.first; });
  record_failure(found != std::end(kParts) ? found->second : kTraining, reason);
}

// These record nothing, and must count in a forked rank before it joins.

void ranksan_add_thread(int thread) { add_thread(thread); }

void ranksan_add_tasks(int change) { add_tasks(change); }

trace::SiteId ranksan_current_site() { return guarded(kTraining, current_site); }

trace::SiteId ranksan_site(const char** files, const char** functions, const int64_t* lines, int64_t depth) {
  return guarded(kExits, [&] {
    trace::Stack frames;
    for (int64_t i = 0; i < depth; ++i) frames.push_back({files[i], static_cast<int>(lines[i]), functions[i]});
    return record_site(std::move(frames));
  });
}

void ranksan_record_exit(const char* how, const char* text, trace::SiteId site) {
  guarded(kExits, [&] { record_exit(how, text, site); });
}

void ranksan_system_exit() {
  guarded(kExits, [] { record_exit(trace::Exit::kCall, "SystemExit", current_site()); });
}

void ranksan_finish(int status) {
  guarded(numerics::kNumerics, numerics::end_step);
  guarded(kTraining, end_training);
  guarded(kExits, [&] { record_finish(status); });
}

void ranksan_join(int rank, int world_size, const char* address) {
  resume_recording();
  guarded(kCollectives, [&] { join(rank, world_size, trace::Secrets().mask(address)); });
}

// For pytest, which is watched only while it is a rank.
void ranksan_pause() {
  survive_timeouts();
  guarded(kCollectives, leave);
  guarded(race::kRaces, race::forget);
  pause_recording();
}

std::uint64_t ranksan_begin_group(const char* name, const int64_t* ranks, int64_t size, const char* backend, int device,
                                  int64_t timeout_ms) {
  return guarded(kCollectives, [&] {
    return begin_creating_group({.name = name, .ranks = {ranks, ranks + size}, .backend = backend, .device = device},
                                in_nanos(std::chrono::milliseconds(timeout_ms)));
  });
}

void ranksan_end_group(std::uint64_t creation, bool failed) {
  guarded(kCompletions, [&] { end_creating_group(creation, failed); });
}

SpanId ranksan_destroy_group(const char* name, bool last) {
  guarded(kExits, report_handled_exception);
  if (last) {
    guarded(kTraining, [] { take_closing_digest(0); });
    guarded(kTraining, end_training);
  }
  return guarded(kCollectives, [&] { return begin_destroying_group(name); });
}

void ranksan_add_model(std::uint32_t id, const char* wrapper, const char* group, const int64_t* peers,
                       int64_t peer_count, const char** names, const int64_t* parameters, int64_t count,
                       trace::SiteId site, bool data_parallel, const char* inferred) {
  guarded(kTraining, [&] {
    add_model({id, wrapper, {peers, peers + peer_count}, {names, names + count}, {}, site, {}, data_parallel, inferred},
              group, tensors_at(parameters, count));
  });
}

void ranksan_remove_model(std::uint32_t id) {
  guarded(kTraining, [&] { remove_model(id); });
}

void ranksan_stop_comparing(std::uint32_t id) {
  guarded(kTraining, [&] { stop_comparing(id); });
}

void ranksan_take_digest(std::uint32_t model, const int64_t* addresses, int64_t count, bool gradients) {
  guarded(kTraining, [&] { (gradients ? take_gradient_digest : take_digest)(model, tensors_at(addresses, count)); });
}

// The graph of a backward that is about to begin keeps the node alive.
bool ranksan_is_in_graph(int64_t leaf) {
  return guarded(kTraining,
                 [&] { return torch::autograd::impl::try_get_grad_accumulator(tensor_at(leaf)) != nullptr; });
}

void ranksan_expect_gradients(int64_t all, int64_t smallest) {
  guarded(kTraining, [&] { with_traffic([&](Traffic& traffic) { traffic.expect(all, smallest); }); });
}

// The text lives as long as the group is registered.
const char* ranksan_activation_group() {
  return guarded(kTraining, [] {
    const auto group = find_group(with_traffic([](const Traffic& traffic) { return traffic.activation_group(); }));
    return group ? group->description().name.c_str() : nullptr;
  });
}

void ranksan_origin(const char* what) {
  if (std::string_view(what) == trace::Origin::kOptimizer) guarded(kTraining, non_finite::note_optimizer);
  guarded(kTraining, [&] { record_origin(what, has_models()); });
}

std::uint32_t ranksan_begin_pass(std::uint32_t loader, bool shuffles, int64_t seed, int64_t epoch, int shards,
                                 int shard, trace::SiteId loader_site, trace::SiteId sampler_site, int64_t length,
                                 int64_t batch_size, int streams, bool custom, bool dealt) {
  return guarded(kLoaders, [&] {
    return begin_pass({0,
                       loader,
                       shuffles,
                       seed,
                       epoch,
                       shards,
                       shard,
                       0,
                       loader_site,
                       sampler_site,
                       {},
                       length,
                       batch_size,
                       streams,
                       custom,
                       dealt});
  });
}

void ranksan_records(std::uint32_t pass, const int64_t* rows, int64_t count, bool indirect, int64_t settings) {
  guarded(kLoaders, [&] { record(trace::Records{pass, {rows, rows + count}, indirect, static_cast<Word>(settings)}); });
}

void ranksan_pass_order(std::uint32_t pass, const int64_t* indices, int64_t count) {
  guarded(kLoaders, [&] { record_order(pass, std::span(indices, count)); });
}

void ranksan_pass_exhausted(std::uint32_t pass, std::uint32_t batches) {
  guarded(kLoaders, [&] { record_exhausted(pass, batches); });
}

// Every step calls these, so they have the one signature that python_calls.cpp serves.

Word ranksan_wants_samples(Word, Word) { return guarded(kTraining, wants_samples); }

// To build an array for ctypes takes longer than a call for each of a batch's tensors.
Word ranksan_add_input(Word address, Word) {
  guarded(kTraining, [&] { inputs.push_back(tensor_at(static_cast<int64_t>(address))); });
  return 0;
}

Word ranksan_begin_forward(Word model, Word will_sync) {
  const auto batch = std::exchange(inputs, {});
  return guarded(kTraining, [&] { return begin_forward(model, batch, will_sync != 0); });
}

Word ranksan_sample_forward(Word model, Word) {
  const auto batch = std::exchange(inputs, {});
  if (!in_backward()) guarded(kTraining, [&] { sample_forward(model, batch, current_site()); });
  return 0;
}

Word ranksan_begin_backward(Word loss, Word) {
  return guarded(kTraining, [&] { return begin_backward(tensor_at(static_cast<int64_t>(loss))); });
}

Word ranksan_is_digest_due(Word, Word) { return is_digest_due(progress().backwards); }

Word ranksan_in_backward(Word, Word) { return in_backward(); }

Word ranksan_begin_optimizer_step(Word, Word) { return guarded(kTraining, begin_optimizer_step); }

Word ranksan_begin_fetch(Word pass, Word batch) {
  return guarded(kLoaders, [&] { return begin_fetch(pass, batch); });
}

Word ranksan_end_span(Word span, Word) {
  guarded(kTraining, [&] { end_span(span); });
  return 0;
}

}  // namespace

const Binding* ranksan_bindings() {
  static const Binding kTable[] = {
      RANKSAN_BINDING(use_python),
      RANKSAN_BINDING(hook_failed),
      RANKSAN_BINDING(pause),
      RANKSAN_BINDING(add_thread),
      RANKSAN_BINDING(add_tasks),
      RANKSAN_BINDING(current_site),
      RANKSAN_BINDING(site),
      RANKSAN_BINDING(record_exit),
      RANKSAN_BINDING(system_exit),
      RANKSAN_BINDING(finish),
      RANKSAN_BINDING(join),
      RANKSAN_BINDING(begin_group),
      RANKSAN_BINDING(end_group),
      RANKSAN_BINDING(destroy_group),
      RANKSAN_BINDING(add_model),
      RANKSAN_BINDING(remove_model),
      RANKSAN_BINDING(stop_comparing),
      RANKSAN_BINDING(begin_forward),
      RANKSAN_BINDING(sample_forward),
      RANKSAN_BINDING(take_digest),
      RANKSAN_BINDING(is_in_graph),
      RANKSAN_BINDING(expect_gradients),
      RANKSAN_BINDING(activation_group),
      RANKSAN_BINDING(origin),
      RANKSAN_BINDING(begin_pass),
      RANKSAN_BINDING(records),
      RANKSAN_BINDING(pass_order),
      RANKSAN_BINDING(pass_exhausted),
      RANKSAN_BINDING(wants_samples),
      RANKSAN_BINDING(add_input),
      RANKSAN_BINDING(begin_backward),
      RANKSAN_BINDING(is_digest_due),
      RANKSAN_BINDING(in_backward),
      RANKSAN_BINDING(begin_optimizer_step),
      RANKSAN_BINDING(begin_fetch),
      RANKSAN_BINDING(end_span),
      {},
  };
  return kTable;
}
