#pragma once

// Memory that can cross to another process without being copied. A failure of the system throws std::system_error.

#include "metatrace/tensor/device.h"

#include <memory>
#include <unordered_map>

namespace metatrace::sharing {

enum class Transport : uint8_t {
  /// A segment without a name, which goes when its last user does, however that ends.
  Descriptor,
  /// A segment in /dev/shm with a count of its users and of the messages that name it. If its last user is killed,
  /// the next process that makes one removes it.
  Named,
};

/// Every alias holds the same object, so all follow when it moves. Any thread may use it.
class SharedStorage : public std::enable_shared_from_this<SharedStorage> {
public:
  struct State;

  /// Zeros, in shared memory from the start.
  static std::shared_ptr<SharedStorage> allocate(size_t nbytes, Transport transport = Transport::Descriptor);
  /// A copy of host memory, in shared memory.
  static std::shared_ptr<SharedStorage> copyOf(const void* data, size_t nbytes,
                                               Transport transport = Transport::Descriptor);
  /// Memory that `owner` keeps alive. On the host it is private until `share`, by when the storage must be its only
  /// owner. On a CUDA device it stays where it is.
  static std::shared_ptr<SharedStorage> adopt(void* data, size_t nbytes, Device device = {},
                                              std::shared_ptr<void> owner = nullptr);
  /// All of a file that others map too. The descriptor stays the caller's. Throws InputError if it is no such file.
  static std::shared_ptr<SharedStorage> map(int descriptor);
  /// The one in shared host memory that holds the address, or null.
  static std::shared_ptr<SharedStorage> containing(const void* address);

  explicit SharedStorage(std::unique_ptr<State> state);
  ~SharedStorage();

  void* data() const;
  size_t nbytes() const;
  Device device() const;
  /// Null once it has moved.
  std::shared_ptr<void> owner() const;

  /// Whether it is in a segment of the host. An empty storage needs none.
  bool isShared() const;
  /// Moves private host memory into a segment, once, which changes `data()` and lets the owner go. Sending does this.
  /// Throws InputError if the memory has no owner or another one, since its other users would be left on the old bytes.
  void share(Transport transport = Transport::Descriptor);
  /// A new descriptor of its segment, for the caller to close. The data starts the file. Throws InputError if it is not
  /// shared, or if this is a forked child whose parent has dropped it.
  int openDescriptor() const;

  /// For this room's own use.
  State& state() const { return *state_; }

private:
  std::unique_ptr<State> state_;
};

/// Stands for a storage without keeping its data. Identity and hash outlast the storage.
class WeakStorage {
public:
  WeakStorage() = default;
  WeakStorage(const std::shared_ptr<SharedStorage>& storage) : weak_(storage), address_(storage.get()) {}

  bool isExpired() const { return weak_.expired(); }
  /// Null if it has expired.
  std::shared_ptr<SharedStorage> lock() const { return weak_.lock(); }
  size_t hash() const { return std::hash<const void*>()(address_); }
  bool operator==(const WeakStorage& other) const {
    return !weak_.owner_before(other.weak_) && !other.weak_.owner_before(weak_);
  }

private:
  std::weak_ptr<SharedStorage> weak_;
  const void* address_ = nullptr;
};

/// A table of weak references. Any thread may use it, and so may a forked child, whatever other threads were doing.
class SharedCache {
public:
  /// Null if there is no entry, or it has expired.
  std::shared_ptr<SharedStorage> find(const std::string& key) const;
  /// Returns the living storage that has the key already, or else `storage`, which then gets it. Above the limit, the
  /// dead are dropped, and the limit becomes twice the living, but at least 128.
  std::shared_ptr<SharedStorage> insert(const std::string& key, const std::shared_ptr<SharedStorage>& storage);

  /// Dead entries count.
  size_t size() const;
  size_t limit() const;

private:
  static constexpr size_t kLeastLimit = 128;

  std::unordered_map<std::string, WeakStorage> entries_;
  size_t limit_ = kLeastLimit;
};

/// Gives up this process's share in every named segment, which stay mapped. Call it before an exit that runs no
/// destructors.
void releaseNames();

}  // namespace metatrace::sharing

template <>
struct std::hash<metatrace::sharing::WeakStorage> {
  size_t operator()(const metatrace::sharing::WeakStorage& storage) const { return storage.hash(); }
};
