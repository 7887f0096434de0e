// Which files are dumps, and of which ranks.
#pragma once

#include <filesystem>
#include <vector>

#include "harness/dumps/dump.hpp"

namespace ranksan::dumps {

/// The dumps in a folder or, if it has none, in its subfolders. A file that is named like them is one too, whatever
/// it holds, so that a damaged one is not passed over.
std::vector<std::filesystem::path> dumps_in(const std::filesystem::path& folder);

/// Throws std::runtime_error, which names the file.
std::vector<Dump> read_files(const std::vector<std::filesystem::path>& files, Catalogue& catalogue);

/// A dump does not hold its rank, so this takes it from the file's name. Throws std::runtime_error.
void number_ranks(std::vector<Dump>& dumps);

}  // namespace ranksan::dumps
