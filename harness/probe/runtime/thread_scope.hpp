#pragma once

namespace ranksan::probe {

/// Marks the thread while it lives. Each tag is a mark of its own.
template <typename Tag>
class ThreadScope {
 public:
  ThreadScope() { ++depth_; }
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope() { --depth_; }
  static bool active() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

}  // namespace ranksan::probe
