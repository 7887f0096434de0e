// A node lives while its pulse changes. That takes the watcher's clock alone.
#pragma once

#include <algorithm>
#include <optional>

#include "harness/supervisor/cluster/board.hpp"

namespace ranksan::supervisor {

/// How often a node writes and reads the board. It grows with the job, to spare the file server.
constexpr trace::Nanos pulse_period(int nodes) { return std::max(200, nodes) * (trace::kSecond / 1000); }
/// After this long without a pulse, a node may be gone.
constexpr trace::Nanos long_silence(int nodes) { return 9 * trace::kSecond + 5 * pulse_period(nodes); }

class Liveness {
 public:
  /// Takes what the board has now.
  void hear(const std::optional<Pulse>& pulse) {
    asked_ = trace::now();
    if (!pulse || (pulse_ && pulse->beat == pulse_->beat)) return;
    beats_ += 1;
    pulse_ = pulse;
    heard_ = asked_;
  }

  const std::optional<Pulse>& pulse() const { return pulse_; }
  /// Whether it was seen to change.
  bool beats() const { return beats_ > 1; }
  trace::Nanos silence() const { return asked_ - heard_; }

 private:
  std::optional<Pulse> pulse_;
  std::uint64_t beats_ = 0;
  trace::Nanos heard_ = trace::now();
  trace::Nanos asked_ = heard_;
};

}  // namespace ranksan::supervisor
