// Part of the preloaded library. Checkpoints are written from Python, C++ and Rust, so only the C library sees them
// all.
#undef _FORTIFY_SOURCE  // It defines some of these inline.

#include <dirent.h>
#include <fcntl.h>
#include <stdio_ext.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstring>

#include "harness/probe/preload/file_listener.hpp"
#include "harness/probe/preload/hidden.hpp"

constinit std::atomic<const ranksan::probe::FileListener*> ranksan::probe::file_listener = nullptr;

namespace {

using namespace ranksan::probe;
using Status = struct stat;

// On a 64-bit machine, the functions whose names end in 64 are these too.
constinit Hidden<int(const char*, int, ...)> next_open{"open"};
constinit Hidden<int(int, const char*, int, ...)> next_openat{"openat"};
constinit Hidden<FILE*(const char*, const char*)> next_fopen{"fopen"};
constinit Hidden<int(int)> next_close{"close"};
constinit Hidden<int(FILE*)> next_fclose{"fclose"};
constinit Hidden<int(const char*, Status*)> next_stat{"stat"};
constinit Hidden<DIR*(const char*)> next_opendir{"opendir"};
constinit Hidden<int(int, int)> next_flock{"flock"};
constinit Hidden<int(int, int, ...)> next_fcntl{"fcntl"};

[[gnu::constructor]] void find_outside_any_handler() {
  [](auto&... hidden) { (hidden.get(), ...); }(next_open, next_openat, next_fopen, next_close, next_fclose, next_stat,
                                               next_opendir, next_flock, next_fcntl);
}

void tell(auto use) {
  const FileListener* listener = file_listener.load(std::memory_order_acquire);
  if (listener == nullptr) return;
  const int error = errno;
  use(*listener);
  errno = error;
}

int opened(int folder, const char* path, int flags, int file) {
  if (file >= 0 || errno == ENOENT || errno == EEXIST)
    tell([&](const FileListener& it) { it.opened(folder, path, flags, file); });
  return file;
}

int locked(int file, auto lock) {
  const auto locking = [&](const FileListener& it) { it.locking(file); };
  tell(locking);
  const int result = lock();
  tell(locking);
  return result;
}

}  // namespace

// The last argument is there only with some flags. On x86-64 and AArch64 it may be read and passed on regardless.
#define RANKSAN_LAST_ARGUMENT(Type, name, after) \
  va_list rest;                                  \
  va_start(rest, after);                         \
  const auto name = va_arg(rest, Type);          \
  va_end(rest)

#pragma GCC visibility push(default)
extern "C" {

int open(const char* path, int flags, ...) {
  RANKSAN_LAST_ARGUMENT(mode_t, mode, flags);
  return opened(AT_FDCWD, path, flags, next_open.get()(path, flags, mode));
}

int openat(int folder, const char* path, int flags, ...) {
  RANKSAN_LAST_ARGUMENT(mode_t, mode, flags);
  return opened(folder, path, flags, next_openat.get()(folder, path, flags, mode));
}

FILE* fopen(const char* path, const char* mode) {
  FILE* stream = next_fopen.get()(path, mode);
  tell([&](const FileListener& it) {
    const int access = std::strchr(mode, '+') != nullptr ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    const int how = *mode == 'r' ? 0
                                 : O_CREAT | (std::strchr(mode, 'x') != nullptr ? O_EXCL
                                              : *mode == 'a'                    ? O_APPEND
                                                                                : O_TRUNC);
    if (stream != nullptr || errno == ENOENT)
      it.opened(AT_FDCWD, path, access | how, stream != nullptr ? fileno(stream) : -1);
  });
  return stream;
}

int close(int file) {
  tell([&](const FileListener& it) { it.closing(file, false); });
  return next_close.get()(file);
}

int fclose(FILE* stream) {
  tell([&](const FileListener& it) { it.closing(fileno(stream), __fpending(stream) > 0); });
  return next_fclose.get()(stream);
}

int stat(const char* path, Status* status) noexcept {
  const int result = next_stat.get()(path, status);
  if (result == 0 || errno == ENOENT) {
    tell([&](const FileListener& it) {
      if (result != 0 || S_ISREG(status->st_mode)) it.looked(path, result == 0 ? status : nullptr);
    });
  }
  return result;
}

DIR* opendir(const char* path) {
  DIR* folder = next_opendir.get()(path);
  tell([&](const FileListener& it) {
    if (Status status; folder != nullptr && fstat(dirfd(folder), &status) == 0) it.looked(path, &status);
  });
  return folder;
}

int flock(int file, int operation) noexcept {
  const auto call = [&] { return next_flock.get()(file, operation); };
  return (operation & LOCK_UN) == 0 ? locked(file, call) : call();
}

int fcntl(int file, int command, ...) {
  RANKSAN_LAST_ARGUMENT(void*, argument, command);
  const auto call = [&] { return next_fcntl.get()(file, command, argument); };
  const bool locks = command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK || command == F_OFD_SETLKW;
  return locks ? locked(file, call) : call();
}

[[gnu::alias("open")]] int open64(const char*, int, ...);
[[gnu::alias("openat")]] int openat64(int, const char*, int, ...);
[[gnu::alias("fopen"), gnu::malloc]] FILE* fopen64(const char*, const char*);
[[gnu::alias("fcntl")]] int fcntl64(int, int, ...);
int stat64(const char* path, struct stat64* status) noexcept { return stat(path, reinterpret_cast<Status*>(status)); }

// Programs that were built for a C library before 2.33, as conda's and manylinux's are, call these for `stat`.
int __xstat(int, const char* path, Status* status) noexcept { return stat(path, status); }
int __xstat64(int, const char* path, Status* status) noexcept { return stat(path, status); }

}  // extern "C"
#pragma GCC visibility pop
