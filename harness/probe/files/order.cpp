// Nothing here takes a lock, since a signal handler may look at a file.
#include "harness/probe/files/order.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "harness/trace/format/hash.hpp"

namespace ranksan::probe::files {
namespace {

using trace::Nanos;
using trace::Op;

// A file's time is its server's, or the kernel's last tick.
constexpr Nanos kClockError = trace::kSecond;
// Ranks start within so much of each other, and one may make a marker before another has begun.
constexpr Nanos kStartSpread = 60 * trace::kSecond;

struct Sighting {
  std::atomic<ino_t> file = 0;
  std::atomic<Nanos> time = 0;
};

std::atomic<std::uint64_t> issued, heard;
std::atomic<Nanos> heard_at = trace::now() - kStartSpread;
// Word may pass from rank to rank through subgroups and messages, in ways that no count shows. So only the time is
// kept.
std::atomic<std::uint64_t> last_partial, last_partial_ended;
std::atomic<Nanos> word_at;
std::atomic<bool> word_always;
std::array<Sighting, 2> sightings;
std::atomic<std::uint64_t> last_path_seen;
std::array<std::atomic<ino_t>, 256> own_files;

// Threads issue theirs in any order.
bool is_counted(const trace::Activity& collective, bool of_all_ranks) {
  return of_all_ranks && !trace::is_point_to_point(collective.signature.op) &&
         (collective.flags & trace::kSideThread) == 0;
}

bool brings_word(const trace::Signature& what, int own_rank) {
  if (what.op == Op::kBroadcast || what.op == Op::kScatter) return what.root != own_rank;
  return (what.op != Op::kReduce && what.op != Op::kGather) || what.root == own_rank;
}

Nanos age_of(const struct stat& status) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::nanoseconds(now).count() - (status.st_ctim.tv_sec * trace::kSecond + status.st_ctim.tv_nsec);
}

}  // namespace

void reset_order() { issued = heard = last_partial = last_partial_ended = 0; }

void note_issued(const trace::Activity& collective, bool of_all_ranks, int own_rank) {
  if (!is_counted(collective, of_all_ranks)) {
    last_partial = collective.id;
  } else if (++issued; brings_word(collective.signature, own_rank)) {
    heard = issued.load();
    heard_at = collective.time;
  }
}

void note_refused(const trace::Activity& collective, bool of_all_ranks) {
  if (is_counted(collective, of_all_ranks)) heard = std::min(heard.load(), --issued);
}

void note_ended(std::uint64_t collective) {
  if (collective > last_partial) return;
  note_word();
  if (collective == last_partial) last_partial_ended = collective;
}

void note_word() { word_at = trace::now(); }

void expect_word_always() { word_always = true; }

void note_look(const char* path, const struct stat* status) {
  if (status == nullptr) {
    if (trace::hash_text(path) == last_path_seen) note_word();
    return;
  }
  // One from before the last collective says nothing that that did not.
  const Nanos now = trace::now();
  if (age_of(*status) > now - heard_at + kClockError || own_files[status->st_ino % own_files.size()] == status->st_ino)
    return;
  last_path_seen = trace::hash_text(path);
  if (sightings[0].file != status->st_ino) {
    sightings[1].file = sightings[0].file.exchange(status->st_ino);
    sightings[1].time = sightings[0].time.load();
  }
  sightings[0].time = now;
}

void note_own_file(const struct stat& status) { own_files[status.st_ino % own_files.size()] = status.st_ino; }

void place(trace::FileOpened& open, ino_t file) {
  open.issued = issued;
  open.heard = heard;
  open.time = trace::now();
  const Nanos seen = sightings[sightings[0].file == file ? 1 : 0].time;
  const Nanos word = word_always || last_partial != last_partial_ended ? open.time : std::max(word_at.load(), seen);
  open.unheard = word != 0 ? std::max<Nanos>(open.time - word, 0) : -1;
}

}  // namespace ranksan::probe::files
