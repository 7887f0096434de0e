#include "stream.hpp"

#include <algorithm>
#include <exception>

#include "errors.hpp"
#include "system.hpp"

namespace ranksan::vgpu {
namespace {

// A GPU's launch queue holds about a thousand kernels. This one is deeper, so that no job blocks
// here that would not block there.
constexpr uint64_t kQueueDepth = 8192;

void run_or_fault(Stream::Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    fault(error.what());
  }
}

}  // namespace

bool Marker::reached() const { return !stream || stream->finished_.load() >= position; }

void Marker::release() const {
  if (reached() || !stream->held_) return;
  const std::lock_guard lock(stream->mutex_);
  stream->released_ = std::max(stream->released_, position);
  stream->work_arrived_.notify_one();
}

void Marker::wait() const {
  if (reached()) return;
  release();
  std::unique_lock lock(stream->mutex_);
  while (!reached()) {
    stream->awaited_ = std::min(stream->awaited_, position);
    stream->work_finished_.wait(lock);
  }
}

void Marker::wait_while_moving(std::chrono::milliseconds patience) const {
  if (reached()) return;
  release();
  std::unique_lock lock(stream->mutex_);
  while (!reached()) {
    const uint64_t before = stream->finished_;
    stream->awaited_ = std::min(stream->awaited_, before + 1);
    const bool moved = stream->work_finished_.wait_for(lock, patience, [&] { return stream->finished_ > before; });
    if (!moved && !stream->computing_) return;
  }
}

bool Stream::full() const {
  const uint64_t finished = finished_;
  return queued_ - finished >= kQueueDepth;
}

void Stream::run(Work work) {
  if (runs_at_once()) {
    work();
  } else {
    enqueue(std::move(work));
  }
}

void Stream::wait_for(const Marker& marker) {
  if (marker.stream.get() != this && !marker.reached()) enqueue_wait([marker] { marker.wait(); });
}

void Stream::retire() {
  const std::lock_guard lock(mutex_);
  retired_ = true;
  work_arrived_.notify_one();
}

void Stream::halt() {
  std::unique_lock lock(mutex_);
  halted_ = true;
  awaited_ = 0;
  work_finished_.wait(lock, [&] { return !computing_; });
  // Destructors that run later must not wait for the work that was dropped.
  finished_ = queued_.load();
  work_finished_.notify_all();
}

void Stream::push(Task task) {
  has_enqueued = true;
  {
    const std::lock_guard lock(mutex_);
    if (halted_) return;
    tasks_.push_back(std::move(task));
    ++queued_;
    if (!std::exchange(serving_, true)) {
      background_thread("vgpu-stream", [self = shared_from_this()] { self->serve(); }).detach();
    }
  }
  work_arrived_.notify_one();
}

void Stream::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_arrived_.wait(lock, [&] { return retired_ || (!tasks_.empty() && (!held_ || finished_ < released_)); });
    if (halted_ || tasks_.empty()) break;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    computing_ = !task.waits;
    lock.unlock();
    run_or_fault(std::move(task.work));
    lock.lock();
    computing_ = false;
    if (finished_ < queued_) ++finished_;
    if (finished_ >= awaited_) {
      awaited_ = UINT64_MAX;
      lock.unlock();
      work_finished_.notify_all();
      lock.lock();
    }
  }
  serving_ = false;
}

}  // namespace ranksan::vgpu
