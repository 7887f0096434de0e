#include "harness/races/order.hpp"

#include <algorithm>

namespace ranksan::races {
namespace {

bool may_be_same(int device, int other) {
  return device == other || device == Order::kAnyDevice || other == Order::kAnyDevice;
}

}  // namespace

void Clock::include(Stamp stamp) {
  if (epochs_.size() <= stamp.timeline) epochs_.resize(stamp.timeline + 1);
  epochs_[stamp.timeline] = std::max(epochs_[stamp.timeline], stamp.epoch);
}

void Clock::join(const Clock& other) {
  if (epochs_.size() < other.epochs_.size()) epochs_.resize(other.epochs_.size());
  for (std::size_t i = 0; i < other.epochs_.size(); ++i) epochs_[i] = std::max(epochs_[i], other.epochs_[i]);
}

void Order::create(std::uint64_t handle, int device, bool blocking) {
  created_[handle] = {device, blocking};
  // A handle may be used again. The new stream then follows the old one, which can only hide a race.
  if (const auto known = numbers_.find({handle, 0}); known != numbers_.end()) {
    timelines_[known->second].properties = {device, blocking};
    has_blocking_ |= blocking;
  }
}

Timeline Order::timeline(Stream stream) {
  const bool is_default = stream.handle == Stream::kDefault;
  const auto [found, is_new] = numbers_.try_emplace({stream.handle, is_default ? stream.device : 0}, timelines_.size());
  if (is_new) {
    const Properties properties = is_default ? Properties{stream.device} : created_[stream.handle];
    timelines_.push_back({{stream.handle, properties.device}, properties});
    has_blocking_ |= !is_default && properties.blocking;
  }
  return found->second;
}

Clock& Order::ready(Timeline timeline) {
  State& state = timelines_[timeline];
  state.clock.join(host_);
  if (!has_blocking_ || !state.properties.blocking) return state.clock;
  // The default stream and the blocking streams of its device wait for each other.
  const bool is_default = state.stream.handle == Stream::kDefault;
  for (const State& other : timelines_) {
    if (other.properties.blocking && is_default != (other.stream.handle == Stream::kDefault) &&
        may_be_same(state.properties.device, other.properties.device)) {
      state.clock.join(other.clock);
    }
  }
  return state.clock;
}

Stamp Order::issue(Stream stream) {
  const Timeline number = timeline(stream);
  Clock& clock = ready(number);
  const Stamp stamp{number, clock.at(number) + 1};
  clock.include(stamp);
  return stamp;
}

void Order::record(Event event, Stream stream) { events_[event] = ready(timeline(stream)); }

void Order::wait(Stream stream, Event event) {
  Clock& clock = ready(timeline(stream));
  if (const auto found = events_.find(event); found != events_.end()) clock.join(found->second);
}

void Order::wait(Timeline waiter, Timeline awaited) { timelines_[waiter].clock.join(clock(awaited)); }

void Order::synchronize_event(Event event) {
  if (const auto found = events_.find(event); found != events_.end()) host_.join(found->second);
}

void Order::synchronize_device(int device) {
  for (const State& state : timelines_) {
    if (may_be_same(device, state.properties.device)) host_.join(state.clock);
  }
}

void Order::poll(Event event) {
  if (const auto found = events_.find(event); found != events_.end()) polled_.join(found->second);
}

}  // namespace ranksan::races
