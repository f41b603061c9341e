#pragma once

#include "host/kept_descriptor.h"
#include "metatrace/sharing/storage.h"

#include <atomic>

namespace metatrace::sharing {

/// Shared memory that is mapped in this process. It is open to its user alone.
class Segment {
public:
  static constexpr std::string_view kNamePrefix = "/metatrace-";

  /// Zeros, after any `contents`. `bytes` is not 0.
  static std::unique_ptr<Segment> create(size_t bytes, Transport transport, const void* contents);
  /// Each throws InputError if that is no segment of this user.
  static std::unique_ptr<Segment> map(int descriptor);
  static std::unique_ptr<Segment> open(const std::string& name);
  /// A descriptor's device and inode.
  static std::string keyOf(int descriptor);

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  void* data() const { return mapping_; }
  size_t bytes() const { return bytes_; }
  /// A named segment's key is its name.
  const std::string& key() const { return key_; }
  bool isNamed() const { return key_.starts_with('/'); }

  /// None if its name is gone, or a forked child has lost it. It can then reach only those who have the segment.
  OwnedDescriptor descriptor() const;

  /// These count a message that names it. The last of all references removes the name.
  void addMessage();
  void dropMessage();
  /// Drops this process's own reference, once. A forked child has none.
  void leave();

private:
  /// It ends a named segment. The data comes first, where PyTorch looks for it when it is given the descriptor.
  struct Trailer {
    /// Processes and messages.
    uint64_t references;
    uint64_t messages;
    uint64_t bytes;
  };

  Segment(int descriptor, size_t mappedBytes, std::string key);
  static size_t namedFileBytes(size_t bytes);
  /// Removes this user's names that no process has mapped and no message holds, which killed processes leave.
  static void removeAbandoned();
  void addReference();
  void dropReference();
  Trailer& trailer() const { return *reinterpret_cast<Trailer*>(mapping_ + mappedBytes_ - sizeof(Trailer)); }
  std::atomic_ref<uint64_t> references() const { return std::atomic_ref(trailer().references); }

  std::string key_;
  std::optional<KeptDescriptor> kept_;
  size_t mappedBytes_;
  size_t bytes_;
  char* mapping_ = nullptr;
  std::atomic<pid_t> member_ = 0;
};

}  // namespace metatrace::sharing
