#include "metatrace/formats/byte_source.h"

#include "metatrace/support/errors.h"
#include "metatrace/support/interruption.h"

#include <fmt/core.h>
#include <libdeflate.h>

#include <algorithm>

namespace metatrace {
namespace {

/// Small enough to be in the processor's cache still when it is summed or written.
constexpr uint64_t kPieceBytes = uint64_t{1} << 18;

void requireInside(const ByteSource& source, uint64_t offset, uint64_t length) {
  if (offset > source.size() || length > source.size() - offset)
    throw InputError(
        fmt::format("it is cut short: it has {} bytes, but {} are needed at offset {}", source.size(), length, offset));
}

class MemorySource : public ByteSource {
public:
  explicit MemorySource(std::string_view bytes) : ByteSource(bytes.size()), bytes_(bytes) {}

private:
  void readInside(uint64_t offset, std::span<char> target) override {
    bytes_.copy(target.data(), target.size(), offset);
  }

  std::string_view bytes_;
};

class WindowSource : public ByteSource {
public:
  WindowSource(Source whole, uint64_t start, uint64_t length)
      : ByteSource(length), whole_(std::move(whole)), start_(start) {}

private:
  void readInside(uint64_t offset, std::span<char> target) override { whole_->read(start_ + offset, target); }

  Source whole_;
  uint64_t start_;
};

}  // namespace

void ByteSource::read(uint64_t offset, std::span<char> target) {
  checkInterruption();
  requireInside(*this, offset, target.size());
  if (!target.empty()) readInside(offset, target);
}

std::string ByteSource::readUpTo(uint64_t offset, uint64_t length) {
  offset = std::min(offset, size_);
  std::string bytes(std::min(length, size_ - offset), '\0');
  read(offset, bytes);
  return bytes;
}

void ByteSource::stream(const Sink& sink) {
  std::string piece;
  for (uint64_t offset = 0; offset < size_; offset += piece.size()) {
    piece.resize(std::min(kPieceBytes, size_ - offset));
    read(offset, piece);
    sink(piece);
  }
}

Source sourceOf(std::string_view bytes) { return std::make_shared<MemorySource>(bytes); }

Source windowOf(Source source, uint64_t offset, uint64_t length) {
  requireInside(*source, offset, length);
  return std::make_shared<WindowSource>(std::move(source), offset, length);
}

CheckedBytes::CheckedBytes(Source source, std::optional<uint32_t> crc, std::string name)
    : ByteSource(source->size()), source_(std::move(source)), name_(std::move(name)), hasCrc_(crc.has_value()),
      expected_(crc) {}

void CheckedBytes::finishCheck() {
  const std::lock_guard lock(mutex_);
  sumUpTo(size());
  if (expected_) sum({});
}

void CheckedBytes::skipCheck() {
  const std::lock_guard lock(mutex_);
  expected_.reset();
}

void CheckedBytes::readInside(uint64_t offset, std::span<char> target) {
  const std::lock_guard lock(mutex_);
  if (summed_ == size() && expected_) sum({});  // It failed before, and fails again.
  sumUpTo(offset);
  while (!target.empty()) {
    const std::span<char> piece = expected_ ? target.first(std::min(kPieceBytes, target.size())) : target;
    source_->read(offset, piece);
    offset += piece.size();
    if (expected_ && offset > summed_) sum(piece.last(offset - summed_));
    target = target.subspan(piece.size());
  }
}

void CheckedBytes::sumUpTo(uint64_t end) {
  std::string piece;
  while (expected_ && summed_ < end) {
    piece.resize(std::min(kPieceBytes, end - summed_));
    source_->read(summed_, piece);
    sum(piece);
  }
}

void CheckedBytes::sum(std::span<const char> bytes) {
  if (!bytes.empty()) crc_ = libdeflate_crc32(crc_, bytes.data(), bytes.size());
  summed_ += bytes.size();
  if (summed_ < size()) return;
  if (crc_ != expected_) throw InputError(name_ + " fails its CRC check");
  expected_.reset();
}

}  // namespace metatrace
