#pragma once

// Bytes that are copied out on request. Unlike a mapped file's, they take no memory once they have been read.
// Every function throws InputError where it cannot give what is asked.

#include "metatrace/formats/sink.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace metatrace {

class ByteSource {
public:
  explicit ByteSource(uint64_t size) : size_(size) {}
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;
  virtual ~ByteSource() = default;

  uint64_t size() const { return size_; }
  void read(uint64_t offset, std::span<char> target);
  /// Stops at the end.
  std::string readUpTo(uint64_t offset, uint64_t length);
  void stream(const Sink& sink);

private:
  virtual void readInside(uint64_t offset, std::span<char> target) = 0;

  uint64_t size_;
};

using Source = std::shared_ptr<ByteSource>;

/// `bytes` must outlive it.
Source sourceOf(std::string_view bytes);
/// Offsets are relative to the window, and reads stop at its end.
Source windowOf(Source source, uint64_t offset, uint64_t length);

/// What compressed bytes hold. A read that goes backwards may start over, so use one from one thread at a time.
Source inflated(Source packed, uint64_t size);
Source unzstd(Source packed);
/// Hands `sink` one zstd frame.
void compressZstd(const ByteProducer& produce, const Sink& sink);

/// Opens any number of regular files with a bounded number of descriptors. Any thread may use it, and its sources,
/// which may outlive it.
class FilePool {
public:
  FilePool();
  Source open(const std::string& path) const;

  struct State;

private:
  std::shared_ptr<State> state_;
};

/// Bytes that may have a CRC, which is summed as they are read. The read that reaches the end checks it. Any thread may
/// use it.
class CheckedBytes : public ByteSource {
public:
  /// `name` is the subject of an error: "the record data/0".
  CheckedBytes(Source source, std::optional<uint32_t> crc, std::string name);

  /// Reads what has not been summed yet.
  void finishCheck();
  void skipCheck();
  bool hasCrc() const { return hasCrc_; }

private:
  void readInside(uint64_t offset, std::span<char> target) override;
  void sumUpTo(uint64_t end);
  void sum(std::span<const char> bytes);

  Source source_;
  std::string name_;
  bool hasCrc_;
  std::mutex mutex_;
  /// Empty once there is nothing left to check.
  std::optional<uint32_t> expected_;
  uint32_t crc_ = 0;
  uint64_t summed_ = 0;
};

}  // namespace metatrace
