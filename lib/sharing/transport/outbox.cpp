#include "transport/outbox.h"

#include "process.h"
#include "transport/frames.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <map>
#include <thread>

namespace metatrace::sharing {
namespace {

constexpr size_t kTicketBytes = 32;

struct SocketAddress {
  explicit SocketAddress(const std::string& name) {
    const std::string path = "metatrace-" + name;
    length = offsetof(sockaddr_un, sun_path) + 1 + path.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address = {AF_UNIX, {}};
  socklen_t length;
};

OwnedDescriptor newSocket() {
  OwnedDescriptor made(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!made) failedTo("make a socket");
  return made;
}

/// Use it under the process lock.
struct Outbox {
  OwnedDescriptor listener;
  std::string address;
  std::map<std::string, Storages> waiting;
  /// The messages of this process that have not been handed over in full.
  size_t open = 0;
};

Outbox& outbox() {
  static auto& box = *[] {
    // A child has no thread to serve the socket. What waits there is dropped when it opens one of its own.
    ::pthread_atfork(nullptr, nullptr, [] {
      outbox().listener = OwnedDescriptor();
      outbox().open = 0;
    });
    return new Outbox;
  }();
  return box;
}

void serveOne(int client) {
  checkPeer(client);
  const timeval patience{5, 0};
  ::setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  std::string number(kTicketBytes, '\0');
  if (::recv(client, number.data(), number.size(), MSG_WAITALL) != kTicketBytes) return;
  std::unique_lock lock(processLock());
  const auto found = outbox().waiting.extract(number);
  lock.unlock();
  if (!found) return;
  const std::shared_ptr<void> closing(nullptr, [](void*) {
    const std::lock_guard inside(processLock());
    --outbox().open;
  });
  writeFrame(client, std::string(found.mapped().size(), '\0'), found.mapped(), {});
}

[[noreturn]] void serve(int listener) {
  while (true) {
    const OwnedDescriptor client(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    try {
      client ? serveOne(client.get()) : std::this_thread::sleep_for(std::chrono::milliseconds(10));
    } catch (const std::exception&) {
      // The client finds the connection closed, and reports that.
    }
  }
}

}  // namespace

Ticket deposit(Storages storages) {
  Outbox& box = outbox();
  std::map<std::string, Storages> inherited;
  const std::string number = randomName();
  const std::lock_guard lock(processLock());
  if (!box.listener) {
    inherited.swap(box.waiting);
    const SocketAddress address(box.address = randomName());
    OwnedDescriptor listener = newSocket();
    if (::bind(listener.get(), address.get(), address.length) != 0 || ::listen(listener.get(), SOMAXCONN) != 0)
      failedTo("listen on a socket");
    startThread("metatrace-send", [descriptor = listener.get()] { serve(descriptor); });
    box.listener = std::move(listener);
  }
  box.waiting[number].swap(storages);
  ++box.open;
  return {box.address, number};
}

Storages withdraw(const Ticket& ticket, const Options& options) {
  if (ticket.number.size() != kTicketBytes) return {};
  const SocketAddress address(ticket.address);
  const OwnedDescriptor connection = newSocket();
  while (::connect(connection.get(), address.get(), address.length) != 0) {
    if (errno != EINTR) return {};
    if (options.onSignal) options.onSignal();
  }
  checkPeer(connection.get());
  ::send(connection.get(), ticket.number.data(), kTicketBytes, MSG_NOSIGNAL);
  try {
    return readFrame(connection.get(), options).storages;
  } catch (const EndOfStream&) {
    return {};
  }
}

size_t waitUntilUnpacked(std::chrono::milliseconds patience) {
  auto left = [&box = outbox()] {
    const std::lock_guard lock(processLock());
    return box.open;
  };
  size_t count = left();
  for (auto since = std::chrono::steady_clock::now();
       count > 0 && std::chrono::steady_clock::now() - since < patience;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (const size_t before = std::exchange(count, left()); count < before) since = std::chrono::steady_clock::now();
  }
  return count;
}

}  // namespace metatrace::sharing
