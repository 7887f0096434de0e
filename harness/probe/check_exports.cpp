// What the Python package tells the probe for one check alone.
#include "harness/probe/files/order.hpp"
#include "harness/probe/races/races.hpp"
#include "harness/probe/runtime/call_site.hpp"
#include "harness/probe/runtime/python_bindings.hpp"
#include "harness/probe/training/draws.hpp"
#include "harness/probe/training/non_finite.hpp"
#include "harness/probe/training/own_operators.hpp"
#include "harness/probe/training/steps.hpp"
#include "harness/trace/format/hash.hpp"
#include "harness/trace/secrets/secrets.hpp"

using namespace ranksan;
using namespace ranksan::probe;
using std::int64_t;
using Word = std::uint64_t;

namespace {

void ranksan_read_on_host(int64_t tensor, const char* operation) { race::read_on_host(tensor, operation); }

Word ranksan_begin_host_view(int64_t tensor) { return race::begin_host_view(tensor); }

void ranksan_end_host_view(Word view) { race::end_host_view(view); }

void ranksan_rendezvous(int rank, int world_size, const char* host, int port, const char* launch, int launched,
                        int launcher_port, bool unserved, const char* holder) {
  resume_after_fork();
  guarded(kCollectives, [&] {
    // torchrun's id for the run is the user's text, and only its equality matters.
    const std::string key = *launch != '\0' ? std::to_string(trace::hash_text(launch)) : "";
    record(trace::Rendezvous{rank, world_size, trace::Secrets().mask(host), port, key, launched, launcher_port,
                             unserved, holder, current_site(), trace::now()});
  });
}

Word ranksan_note_word(Word, Word) {
  // A loader's workers have no word from other ranks.
  if (!in_fetch()) files::note_word();
  return 0;
}

void ranksan_expect_word_always() { files::expect_word_always(); }

Word ranksan_wants_weights(Word moment, Word) {
  return guarded(kTraining, [&] { return non_finite::wants_weights(static_cast<non_finite::Moment>(moment)); });
}

void ranksan_look_at_weights(int moment, const char** names, const int64_t* weights, int64_t count) {
  guarded(kTraining, [&] {
    non_finite::look_at_weights(static_cast<non_finite::Moment>(moment), {names, names + count},
                                tensors_at(weights, count));
  });
}

Word ranksan_note_seeding(Word generator, Word restored) {
  // Activation checkpointing restores the generators, and a dataset may seed them for each sample.
  if (!in_backward() && !in_fetch())
    guarded(kTraining, [&] { draws::note_seeding(static_cast<draws::Generator>(generator), restored != 0); });
  return 0;
}

void ranksan_augmented(std::uint32_t pass, Word generator, const char* name, int64_t states, bool in_worker) {
  guarded(kLoaders, [&] {
    draws::record_augmented({pass, name, static_cast<Word>(states), in_worker},
                            static_cast<draws::Generator>(generator));
  });
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Binding* ranksan_check_bindings() {
  static const Binding kTable[] = {
      RANKSAN_BINDING(read_on_host),
      RANKSAN_BINDING(begin_host_view),
      RANKSAN_BINDING(end_host_view),
      RANKSAN_BINDING(rendezvous),
      RANKSAN_BINDING(note_word),
      RANKSAN_BINDING(expect_word_always),
      RANKSAN_BINDING(wants_weights),
      RANKSAN_BINDING(look_at_weights),
      RANKSAN_BINDING(note_seeding),
      RANKSAN_BINDING(augmented),
      {},
  };
  return kTable;
}
