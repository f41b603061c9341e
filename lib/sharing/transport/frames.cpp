#include "transport/frames.h"

#include "storage_state.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/Endian.h>
#include <poll.h>
#include <sys/socket.h>

namespace metatrace::sharing {
namespace {

/// Each takes a place in both processes' tables for a moment.
constexpr size_t kBatch = 32;
constexpr size_t kLengthBytes = 4;

/// One call of `sendmsg` or `recvmsg`.
struct Transfer {
  Transfer(char* bytes, size_t length) : data{bytes, length} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control;
  }

  iovec data;
  msghdr header = {};
  alignas(cmsghdr) char control[CMSG_SPACE(kBatch * sizeof(int))] = {};
};

/// After a call that failed. Throws unless it is worth another.
void waitToRetry(int socket, short event, const Options& options, const char* what) {
  pollfd ready{socket, event, 0};
  // A user may have only so many descriptors in flight, and nothing tells when the receiver has taken some.
  if (errno == EAGAIN || errno == ETOOMANYREFS) {
    if ((errno == EAGAIN ? ::poll(&ready, 1, -1) : ::poll(nullptr, 0, 1)) >= 0) return;
  }
  if (errno != EINTR) failedTo(what);
  if (options.onSignal) options.onSignal();
}

/// Sends `length` bytes from the front of `rest`, and drops them from it as they go.
void sendFront(int socket, std::span<char>& rest, size_t length, std::span<const OwnedDescriptor> descriptors,
               const Options& options) {
  while (length > 0) {
    Transfer transfer(rest.data(), length);
    if (!descriptors.empty()) {
      transfer.header.msg_controllen = CMSG_SPACE(descriptors.size() * sizeof(int));
      cmsghdr& rights = *CMSG_FIRSTHDR(&transfer.header);
      rights.cmsg_len = CMSG_LEN(descriptors.size() * sizeof(int));
      rights.cmsg_level = SOL_SOCKET;
      rights.cmsg_type = SCM_RIGHTS;
      for (size_t i = 0; i < descriptors.size(); ++i)
        reinterpret_cast<int*>(CMSG_DATA(&rights))[i] = descriptors[i].get();
    }
    const ssize_t count = ::sendmsg(socket, &transfer.header, MSG_NOSIGNAL);
    if (count < 0) {
      waitToRetry(socket, POLLOUT, options, "send a message");
      continue;
    }
    rest = rest.subspan(count);
    length -= count;
    descriptors = {};
    if (length > 0 && options.onSignal) options.onSignal();  // A signal is what cuts a blocking send short.
  }
}

class FrameReader {
public:
  FrameReader(int socket, const Options& options) : socket_(socket), options_(options) {}

  Frame run() && {
    char length[kLengthBytes];
    fill(length);
    const uint32_t size = llvm::support::endian::read32be(length);
    if (size > INT32_MAX) throw InputError("the message is malformed: it claims more than 2 GiB");
    // Memory grows with what comes, not with what is claimed.
    for (std::string& payload = frame_.payload; payload.size() < size;) {
      const size_t start = payload.size();
      payload.resize(std::min<size_t>(size, 2 * start + 65536));
      fill(std::span(payload).subspan(start));
    }
    if (failure_) std::rethrow_exception(failure_);
    return std::move(frame_);
  }

private:
  void fill(std::span<char> target) {
    while (!target.empty()) {
      Transfer transfer(target.data(), target.size());
      transfer.header.msg_controllen = sizeof(transfer.control);
      const ssize_t count = ::recvmsg(socket_, &transfer.header, MSG_CMSG_CLOEXEC);
      if (count == 0 || (count < 0 && errno == ECONNRESET))
        throw EndOfStream(hasStarted_ ? "the connection was closed in the middle of a message"
                                      : "the connection was closed");
      if (count < 0) {
        waitToRetry(socket_, POLLIN, options_, "receive a message");
        continue;
      }
      hasStarted_ = true;
      takeDescriptors(transfer.header);
      target = target.subspan(count);
    }
  }

  void takeDescriptors(msghdr& header) {
    std::vector<OwnedDescriptor> descriptors;
    for (cmsghdr* part = CMSG_FIRSTHDR(&header); part; part = CMSG_NXTHDR(&header, part))
      if (part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS)
        for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= part->cmsg_len; ++i)
          descriptors.emplace_back(reinterpret_cast<const int*>(CMSG_DATA(part))[i]);
    if (failure_) return;
    try {
      if ((header.msg_flags & MSG_CTRUNC) != 0)
        throw InputError("a message's descriptors were lost, since too many are open or came at once");
      for (const OwnedDescriptor& descriptor : descriptors)
        frame_.storages.push_back(SharedStorage::map(descriptor.get()));
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  int socket_;
  const Options& options_;
  Frame frame_;
  bool hasStarted_ = false;
  std::exception_ptr failure_;
};

}  // namespace

void checkPeer(int socket) {
  constexpr auto kNobody = static_cast<uid_t>(-1);  // What a socket of another family answers.
  ucred peer{0, kNobody, 0};
  socklen_t length = sizeof(peer);
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 && errno != ENOTSOCK) failedTo("use a socket");
  if (peer.uid == kNobody) throw InputError("descriptors can travel only over a connected Unix socket");
  if (peer.uid != ::geteuid()) throw InputError("the other end of the socket belongs to another user");
}

void writeFrame(int socket, std::string_view payload, const Storages& storages, const Options& options) {
  if (payload.size() > INT32_MAX) throw InputError("a message cannot hold more than 2 GiB besides its storages");
  std::string frame(kLengthBytes, '\0');
  llvm::support::endian::write32be(frame.data(), static_cast<uint32_t>(payload.size()));
  std::span<char> rest = frame += payload;
  const auto closingIfCut = llvm::make_scope_exit([&] {
    if (!rest.empty() && rest.size() < frame.size()) ::shutdown(socket, SHUT_WR);
  });
  for (size_t next = 0; !rest.empty();) {
    std::vector<OwnedDescriptor> batch;
    for (; next < storages.size() && batch.size() < kBatch; ++next)
      if (OwnedDescriptor descriptor = storages[next]->state().segment->descriptor())
        batch.push_back(std::move(descriptor));
    sendFront(socket, rest, next < storages.size() ? 1 : rest.size(), batch, options);
  }
}

Frame readFrame(int socket, const Options& options) { return FrameReader(socket, options).run(); }

}  // namespace metatrace::sharing
