// Happens-before between the work of CUDA streams and the host, as vector clocks.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

namespace ranksan::races {

struct Stream {
  static constexpr std::uint64_t kDefault = 0;
  std::uint64_t handle = kDefault;
  int device = 0;  ///< Tells the default streams apart. Another stream's is known from its creation.
};
using Event = std::uint64_t;

/// A stream's place in every clock.
using Timeline = std::uint32_t;

/// One piece of a stream's work.
struct Stamp {
  Timeline timeline = 0;
  std::uint64_t epoch = 0;
};

/// The work that is sure to be done before some point.
class Clock {
 public:
  bool includes(Stamp stamp) const { return stamp.epoch <= at(stamp.timeline); }
  std::uint64_t at(Timeline timeline) const { return timeline < epochs_.size() ? epochs_[timeline] : 0; }
  void include(Stamp stamp);
  void join(const Clock& other);

 private:
  std::vector<std::uint64_t> epochs_;
};

/// The job's threads share one clock: locks and queues between them cannot be seen, so any order that they were seen
/// in may be a forced one. Threads that only poll have another, since they tell the job's threads nothing.
class Order {
 public:
  static constexpr int kAnyDevice = -1;

  /// A stream that was not announced gets the most order that it could have: it is blocking, and on any device.
  void create(std::uint64_t handle, int device, bool blocking);
  Timeline timeline(Stream stream);
  Stream stream(Timeline timeline) const { return timelines_[timeline].stream; }

  Stamp issue(Stream stream);
  void record(Event event, Stream stream);
  /// For the event as it is recorded now. One that never was is complete.
  void wait(Stream stream, Event event);
  void wait(Timeline waiter, Timeline awaited);
  void destroy(Event event) { events_.erase(event); }

  /// These are also what a query that returned true does.
  void synchronize(Stream stream) { host_.join(ready(timeline(stream))); }
  void synchronize_event(Event event);
  void synchronize_device(int device);
  /// A thread that only polls has seen the event complete.
  void poll(Event event);

  const Clock& clock(Timeline timeline) const { return timelines_[timeline].clock; }
  const Clock& host() const { return host_; }
  const Clock& polled() const { return polled_; }

 private:
  struct Properties {
    int device = kAnyDevice;
    bool blocking = true;
  };
  struct State {
    Stream stream;
    Properties properties;
    Clock clock;
  };

  /// Its clock, with all that CUDA puts before its next work without being asked.
  Clock& ready(Timeline timeline);

  std::unordered_map<std::uint64_t, Properties> created_;
  std::map<std::pair<std::uint64_t, int>, Timeline> numbers_;
  std::deque<State> timelines_;
  bool has_blocking_ = false;
  std::unordered_map<Event, Clock> events_;
  Clock host_;
  Clock polled_;
};

}  // namespace ranksan::races
