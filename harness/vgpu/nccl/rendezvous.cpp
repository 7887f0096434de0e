#include "rendezvous.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "error.hpp"

namespace ranksan::vgpu {
namespace {

// One byte with one descriptor attached.
struct Parcel {
  Parcel() = default;
  Parcel(const Parcel&) = delete;

  char byte = 0;
  iovec payload{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
  msghdr message{.msg_iov = &payload, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
};

void wait_readable(const Descriptor& socket, const std::atomic<bool>& aborted) {
  constexpr int kAbortCheckMilliseconds = 200;
  pollfd watched{socket.get(), POLLIN, 0};
  while (poll(&watched, 1, kAbortCheckMilliseconds) <= 0) {
    if (aborted) throw Aborted{};
  }
}

// Abstract sockets have no permissions, and the memory holds the job's tensors.
bool is_same_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

Descriptor hand_out(const Descriptor& listener, int guests, size_t bytes, const std::atomic<bool>& aborted) {
  if (listen(listener.get(), SOMAXCONN) != 0) fail_system_call("listen");
  Descriptor memory(memfd_create("ranksan-nccl", MFD_CLOEXEC));
  if (!memory) fail_system_call("memfd_create");
  if (ftruncate(memory.get(), static_cast<off_t>(bytes)) != 0) fail_system_call("ftruncate");

  while (guests > 0) {
    wait_readable(listener, aborted);
    const Descriptor guest(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!guest) fail_system_call("accept");
    if (!is_same_user(guest)) continue;
    Parcel parcel;
    cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
    *header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    const int fd = memory.get();
    std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
    if (sendmsg(guest.get(), &parcel.message, MSG_NOSIGNAL) == 1) --guests;
  }
  return memory;
}

Descriptor receive(const Descriptor& host, size_t bytes, const std::atomic<bool>& aborted) {
  if (!is_same_user(host)) throw NcclError{ncclSystemError, "ranks on virtual GPUs must belong to one user"};
  wait_readable(host, aborted);
  Parcel parcel;
  if (recvmsg(host.get(), &parcel.message, MSG_CMSG_CLOEXEC) != 1 || CMSG_FIRSTHDR(&parcel.message) == nullptr) {
    throw NcclError{ncclRemoteError, "another rank left while the communicator was being set up"};
  }
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&parcel.message)), sizeof fd);
  Descriptor memory(fd);
  struct stat status{};
  if (fstat(fd, &status) != 0) fail_system_call("fstat");
  if (static_cast<size_t>(status.st_size) != bytes) {
    throw NcclError{ncclInvalidUsage, "mismatch in rank count between the ranks of one communicator"};
  }
  return memory;
}

}  // namespace

Descriptor share_memory(uint64_t key, int size, size_t bytes, const std::atomic<bool>& aborted) {
  sockaddr_un name{.sun_family = AF_UNIX};
  const int length = std::snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "ranksan-nccl-%016" PRIx64, key);
  const auto* address = reinterpret_cast<const sockaddr*>(&name);
  const socklen_t address_size = offsetof(sockaddr_un, sun_path) + 1 + length;

  while (!aborted) {
    const Descriptor endpoint(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (!endpoint) fail_system_call("socket");
    if (bind(endpoint.get(), address, address_size) == 0) return hand_out(endpoint, size - 1, bytes, aborted);
    if (errno != EADDRINUSE) fail_system_call("bind");
    if (connect(endpoint.get(), address, address_size) == 0) return receive(endpoint, bytes, aborted);
    if (errno != ECONNREFUSED && errno != EINTR) fail_system_call("connect");
    // The first rank is between bind and listen.
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  throw Aborted{};
}

}  // namespace ranksan::vgpu
