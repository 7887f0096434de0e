// A stream is a queue with a thread of its own, which starts when work first has to wait.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace ranksan::vgpu {

class Stream;

// A place in a stream: reached once all the work queued before it has run.
struct Marker {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;

  bool reached() const;
  // Lets a stream that is held run up to here. To wait does that too.
  void release() const;
  void wait() const;
  // Gives up once the stream has finished nothing for `patience`.
  void wait_while_moving(std::chrono::milliseconds patience) const;
};

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  using Work = std::function<void()>;

  Stream(int device, unsigned flags, int priority) : device(device), flags(flags), priority(priority) {}

  bool idle() const { return finished_.load() == queued_.load(); }
  // Whether new work may be done by the caller.
  bool runs_at_once() const { return !held_ && idle(); }
  bool full() const;
  Marker end() { return {shared_from_this(), queued_.load()}; }

  // Work that finishes by itself.
  void enqueue(Work work) { push({std::move(work), false}); }
  // Work that waits for another stream or rank, perhaps for ever.
  void enqueue_wait(Work work) { push({std::move(work), true}); }
  // At once if that may be, and otherwise in its turn.
  void run(Work work);
  void wait_for(const Marker& marker);

  // Before its first work: from now on, it runs only what has been released.
  void hold() { held_ = true; }
  // Rises whenever it takes or finishes work.
  uint64_t activity() const { return queued_ + finished_; }
  bool computing() const { return computing_; }
  // Whether the calling thread has ever given work to a stream.
  static inline thread_local bool has_enqueued = false;

  // Lets the thread end once the queue is empty.
  void retire();
  // Starts no more work, and returns when none is computing: exit is about to destroy what it uses.
  void halt();

  const int device;
  const unsigned flags;
  const int priority;

 private:
  friend struct Marker;
  struct Task {
    Work work;
    bool waits;
  };

  void push(Task task);
  void serve();

  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable work_finished_;
  std::deque<Task> tasks_;
  std::atomic<uint64_t> queued_ = 0;
  std::atomic<uint64_t> finished_ = 0;
  // The first position that anyone waits for, so that the work before it wakes nobody.
  uint64_t awaited_ = UINT64_MAX;
  bool held_ = false;
  uint64_t released_ = 0;
  bool serving_ = false;
  std::atomic<bool> computing_ = false;
  bool retired_ = false;
  bool halted_ = false;
};

}  // namespace ranksan::vgpu
