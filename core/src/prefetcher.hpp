#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

namespace ranksan::detail {

/// Makes the items `first` to `end` on worker threads, and hands them to one consumer in order.
template <class Item>
class Prefetcher {
 public:
  using Make = std::function<Item(int worker, int64_t number)>;

  /// At most `window` items are made or being made at a time.
  Prefetcher(Make make, int64_t first, int64_t end, int workers, int64_t window)
      : make_(std::move(make)), slots_(window), next_to_make_(first), next_to_take_(first), end_(end) {
    for (int worker = 0; worker < workers; ++worker) {
      threads_.emplace_back([this, worker](const std::stop_token& stop) { work(stop, worker); });
    }
  }

  ~Prefetcher() {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  /// Waits for the next item, of which there must be one. Rethrows what making it threw.
  Item take() {
    std::unique_lock lock(mutex_);
    Slot& place = slot(next_to_take_);
    made_.wait(lock, [&] { return place.item || place.error; });
    Slot taken = std::exchange(place, {});
    ++next_to_take_;
    lock.unlock();
    freed_.notify_one();
    if (taken.error) std::rethrow_exception(taken.error);
    return std::move(*taken.item);
  }

 private:
  struct Slot {
    std::optional<Item> item;
    std::exception_ptr error;
  };

  Slot& slot(int64_t number) { return slots_[number % std::ssize(slots_)]; }

  void work(const std::stop_token& stop, int worker) {
    std::unique_lock lock(mutex_);
    while (true) {
      freed_.wait(lock, stop, [&] { return next_to_make_ < next_to_take_ + std::ssize(slots_); });
      if (stop.stop_requested() || next_to_make_ >= end_) return;
      const int64_t number = next_to_make_++;
      lock.unlock();
      Slot result;
      try {
        result.item = make_(worker, number);
      } catch (...) {
        result.error = std::current_exception();
      }
      lock.lock();
      slot(number) = std::move(result);
      made_.notify_one();
    }
  }

  const Make make_;
  std::mutex mutex_;
  std::condition_variable made_;
  std::condition_variable_any freed_;
  std::vector<Slot> slots_;
  int64_t next_to_make_;
  int64_t next_to_take_;
  const int64_t end_;
  std::vector<std::jthread> threads_;  // Last, so that they end before what they use.
};

}  // namespace ranksan::detail
