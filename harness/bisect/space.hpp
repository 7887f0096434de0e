// The three forms of a bisect, behind what the rest needs of them.
#pragma once

#include <memory>

#include "harness/bisect/request.hpp"
#include "reports/bisect/result.hpp"

namespace ranksan::bisect {

/// All the points that a search may try.
class Space {
 public:
  virtual ~Space() = default;

  virtual reports::BisectResult::Form form() const = 0;
  virtual Point bad_end() const = 0;
  virtual Assessment assess(Observations observations, const Certainty& certainty) const = 0;
  /// Whether `point` has all the changes that `part` has.
  virtual bool contains(Point point, Point part) const = 0;
  /// How many changes it has, or a number that rises with that.
  virtual std::uint64_t distance(Point point) const { return point; }

  /// The full hash, or the value. Empty for options.
  virtual std::string id(Point /*point*/) const { return {}; }
  virtual std::string label(Point point) const = 0;
  virtual Values values(Point /*point*/) const { return {}; }
  virtual std::vector<reports::BisectOption> options(Point /*point*/) const { return {}; }

  /// Equal only for spaces whose points mean the same.
  virtual std::vector<std::string> identity() const = 0;
  virtual std::vector<std::string> notes() const { return {}; }
};

/// Throws std::invalid_argument for a request that makes no search.
std::unique_ptr<Space> make_space(const Request& request);

}  // namespace ranksan::bisect
