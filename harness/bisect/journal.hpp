// The trials of a search, kept in its folder so that it can be resumed.
#pragma once

#include <filesystem>
#include <map>

#include "harness/bisect/space.hpp"
#include "harness/bisect/trial.hpp"

namespace ranksan::bisect {

class Journal {
 public:
  /// Resumes the same search if it is unfinished. Throws std::runtime_error rather than lose another one's trials.
  Journal(std::filesystem::path out, const Request& request, const Space& space);

  const std::vector<Trial>& trials() const { return trials_; }
  /// Both are on disk when they return.
  void add(Trial trial);
  void finish() const { save(true); }

 private:
  void load();
  void save(bool finished) const;

  std::filesystem::path out_;
  /// Hashes of all that gives a trial its meaning, since a command may hold secrets.
  std::map<std::string, std::string> identity_;
  Point bad_end_;
  std::vector<Trial> trials_;
};

}  // namespace ranksan::bisect
