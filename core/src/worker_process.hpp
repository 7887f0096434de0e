#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace ranksan::detail {

/// A forked child that answers numbered requests with bytes. Its end kills and reaps the child.
class WorkerProcess {
 public:
  using Answer = std::function<std::vector<char>(int64_t request)>;

  /// `answer` runs in the child.
  explicit WorkerProcess(const Answer& answer);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  /// Throws an Error that gives the child's exception, or how it died.
  std::vector<char> ask(int64_t request);

 private:
  void reap();

  pid_t pid_;
  int socket_;
  std::string death_;  // Empty until the child is reaped.
};

}  // namespace ranksan::detail
