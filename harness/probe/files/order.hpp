// How far a rank has had word from the others, which is what orders its use of a file after theirs.
#pragma once

#include <sys/stat.h>

#include <cstdint>

#include "harness/trace/format/files.hpp"

namespace ranksan::probe::files {

void reset_order();
/// For each collective that has been recorded as issued, and again if the back end refuses it.
void note_issued(const trace::Activity& collective, bool of_all_ranks, int own_rank);
void note_refused(const trace::Activity& collective, bool of_all_ranks);
void note_ended(std::uint64_t collective);

/// It has taken a lock, or had an answer from a store or another process.
void note_word();
/// It has a way to talk that cannot be seen, such as MPI.
void expect_word_always();
/// A file that another rank has just made may be a marker. So may one that has gone, for which `status` is null.
void note_look(const char* path, const struct stat* status);
void note_own_file(const struct stat& status);

/// Fills in where an open stands. To have seen that file itself does not say that it is complete.
void place(trace::FileOpened& open, ino_t file);

}  // namespace ranksan::probe::files
