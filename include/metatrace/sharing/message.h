#pragma once

// Tensors between the processes of one user on one machine. A message that is malformed, or an item that cannot be
// sent, throws InputError; what CUDA cannot share throws Unsupported; and a failure of the system, std::system_error.

#include "metatrace/convert/fake_tensor.h"
#include "metatrace/cuda/ipc.h"
#include "metatrace/sharing/storage.h"

#include <chrono>
#include <variant>

namespace metatrace::sharing {

/// It arrives as a leaf, on the same memory.
struct Tensor {
  std::shared_ptr<SharedStorage> storage;
  DType dtype = DType::Float32;
  Ints sizes = {};
  /// In elements, and not negative.
  Ints strides = {};
  int64_t offset = 0;
  bool requiresGrad = false;
  bool isParameter = false;
  bool isConj = false;
  bool isNeg = false;
  /// One that is no leaf and requires grad is refused.
  bool isLeaf = true;
};

/// A sparse or nested tensor. Its parts are in the order in which PyTorch's constructors take them.
struct Composite {
  Layout layout = Layout::SparseCoo;
  Ints sizes = {};
  bool isCoalesced = false;
  std::vector<Tensor> parts = {};
};

/// Only one on the host can be sent alone.
struct BareStorage {
  std::shared_ptr<SharedStorage> storage;
  std::optional<DType> dtype = std::nullopt;
};

/// Meta and fake tensors keep their aliasing within a message. Those of one environment arrive in one new environment,
/// with its symbols, guards and facts. A fake's gradient and context stay behind. A string is any bytes.
using Item = std::variant<Tensor, Composite, BareStorage, MetaTensor, std::shared_ptr<const FakeTensor>,
                          std::shared_ptr<const cuda::IpcEvent>, std::string>;
using Message = std::vector<Item>;

struct Options {
  /// For the storages that this send moves into shared memory. Others keep the transport that they have.
  Transport transport = Transport::Descriptor;
  /// The stream of a CUDA device on which the sender has written, or the receiver will read. By default that of
  /// `parallel::currentPlacement()`.
  std::function<uintptr_t(int device)> streamOf = nullptr;
  /// Is called when a signal interrupts a wait, and may throw to end it.
  std::function<void()> onSignal = nullptr;
};

/// The other end closed the socket.
class EndOfStream : public InputError {
public:
  using InputError::InputError;
};

/// Throws if an item cannot be sent, and changes nothing. Sending starts with this, so a refused message moves nothing.
void checkMessage(const Message& message);
/// Throws InputError unless it is a Unix socket whose other end was made by this user.
void checkPeer(int socket);

/// Over a connected Unix stream socket, whose other end must be this user's. It blocks while the socket is full. The
/// sender may exit before its host storages are received. One thread at a time may send on a socket, and one receive.
/// A send that ends in the middle of its message shuts the socket for writing, so that no later one is misread.
void send(int socket, const Message& message, const Options& options = {});
/// The same in two steps, for a caller who must not hold a lock of its own while it blocks.
class Outgoing {
public:
  /// Reads the items, and moves their storages.
  explicit Outgoing(const Message& message, const Options& options = {});
  ~Outgoing();

  void send(int socket, const Options& options = {}) &&;

private:
  std::unique_ptr<struct Parcel> parcel_;
};

/// A message that is refused is consumed, so the next one can be read.
Message receive(int socket, const Options& options = {});

/// Bytes for any other channel, to be unpacked once. Their descriptors wait in this process, behind a socket that
/// serves this user alone, so it must live until then. Named storages need nothing of it.
std::string pack(const Message& message, const Options& options = {});
Message unpack(std::string_view bytes, const Options& options = {});
/// Waits until all that was packed has been unpacked, or nothing was for that long. Returns how many messages are left.
size_t waitUntilUnpacked(std::chrono::milliseconds patience);

/// A CUDA storage or event that was sent is held until its receivers have dropped it. This lets go of those that they
/// have, as each send does, and returns how many are still lent. The process must not exit before that is 0.
size_t releaseLent();

}  // namespace metatrace::sharing
