#include "worker_process.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <string_view>

#include "require.hpp"

namespace ranksan::detail {
namespace {

struct ReplyHeader {
  uint64_t size;
  uint64_t failed;
};

template <class Byte, class Transfer>
bool transfer_all(Byte* data, size_t size, const Transfer& transfer) {
  while (size > 0) {
    const ssize_t done = transfer(data, size);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    data += done;
    size -= done;
  }
  return true;
}

bool send_all(int socket, const void* data, size_t size) {
  return transfer_all(static_cast<const char*>(data), size,
                      [&](const char* rest, size_t left) { return send(socket, rest, left, MSG_NOSIGNAL); });
}

bool receive_all(int socket, void* data, size_t size) {
  return transfer_all(static_cast<char*>(data), size,
                      [&](char* rest, size_t left) { return recv(socket, rest, left, 0); });
}

[[noreturn]] void serve(int socket, const WorkerProcess::Answer& answer) noexcept {
  int64_t request = 0;
  while (receive_all(socket, &request, sizeof request)) {
    std::vector<char> reply;
    std::string_view error;
    bool failed = true;
    try {
      reply = answer(request);
      failed = false;
    } catch (const std::exception& exception) {
      error = exception.what();
      reply.assign(error.begin(), error.end());
    } catch (...) {
      error = "an exception that is no std::exception";
      reply.assign(error.begin(), error.end());
    }
    const ReplyHeader header{reply.size(), failed};
    if (!send_all(socket, &header, sizeof header) || !send_all(socket, reply.data(), reply.size())) break;
  }
  _exit(0);  // The parent's destructors and buffered output are not ours to run.
}

}  // namespace

WorkerProcess::WorkerProcess(const Answer& answer) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    fail("cannot connect a worker process: ", std::strerror(errno));
  }
  pid_ = fork();
  if (pid_ == 0) {
    close(ends[0]);
    serve(ends[1], answer);
  }
  const int fork_error = errno;
  close(ends[1]);
  socket_ = ends[0];
  if (pid_ < 0) {
    close(socket_);
    fail("cannot fork a worker process: ", std::strerror(fork_error));
  }
}

WorkerProcess::~WorkerProcess() {
  // Closing the socket would not do: workers forked later hold copies of it.
  reap();
  close(socket_);
}

void WorkerProcess::reap() {
  if (!death_.empty()) return;
  kill(pid_, SIGKILL);
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  death_ = WIFSIGNALED(status) ? "was killed by signal " + std::to_string(WTERMSIG(status))
                               : "exited with status " + std::to_string(WEXITSTATUS(status));
}

std::vector<char> WorkerProcess::ask(int64_t request) {
  ReplyHeader header{};
  if (send_all(socket_, &request, sizeof request) && receive_all(socket_, &header, sizeof header)) {
    std::vector<char> reply(header.size);
    if (receive_all(socket_, reply.data(), reply.size())) {
      require(header.failed == 0, "worker process ", pid_, " threw: ", std::string_view(reply.data(), reply.size()));
      return reply;
    }
  }
  reap();
  fail("worker process ", pid_, " ", death_);
}

}  // namespace ranksan::detail
