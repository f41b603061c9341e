#pragma once

// A second process on the other end of a socket.

#include "metatrace/sharing/message.h"

#include <doctest/doctest.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <utility>

namespace metatrace::test {

/// For a child, where doctest's checks would go unheard.
#define EXPECT(condition)                                                                                              \
  ((condition) ? void() : throw std::logic_error(__FILE__ ":" DOCTEST_TOSTR(__LINE__) ": " #condition))

struct Sockets {
  Sockets() { REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0); }
  Sockets(const Sockets&) = delete;
  ~Sockets() {
    for (const int end : ends) ::close(end);
  }

  int ends[2] = {};
};

/// Forks. Unless it is killed, `work` must return without throwing.
class Child {
public:
  explicit Child(const std::function<void(int)>& work) {
    std::fflush(nullptr);
    process_ = ::fork();
    ::close(std::exchange(sockets_.ends[process_ == 0 ? 0 : 1], -1));
    if (process_ != 0) return;
    ::alarm(120);
    try {
      work(sockets_.ends[1]);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "in the child: %s\n", error.what());
      ::_exit(1);
    }
    ::_exit(0);
  }
  Child(const Child&) = delete;
  ~Child() {
    ::shutdown(socket(), SHUT_RDWR);
    if (process_ != 0) join();
  }

  int socket() const { return sockets_.ends[0]; }
  void join() { CHECK(status() == 0); }
  void kill() {
    ::kill(process_, SIGKILL);
    CHECK(status() == SIGKILL);
  }

private:
  int status() {
    int found = -1;
    ::waitpid(std::exchange(process_, 0), &found, 0);
    return found;
  }

  Sockets sockets_;
  pid_t process_;
};

/// An empty message, to say that a step is done.
inline void signalTo(int socket) { sharing::send(socket, {}); }
inline void waitOn(int socket) { sharing::receive(socket); }

inline sharing::Tensor receiveTensor(int socket) { return std::get<sharing::Tensor>(sharing::receive(socket).at(0)); }

/// All of a storage, as int32.
inline sharing::Tensor vectorOn(const std::shared_ptr<sharing::SharedStorage>& storage) {
  return {storage, DType::Int32, {static_cast<int64_t>(storage->nbytes() / 4)}, {1}};
}

inline int32_t* intsOf(const sharing::Tensor& tensor) {
  return static_cast<int32_t*>(tensor.storage->data()) + tensor.offset;
}

}  // namespace metatrace::test
