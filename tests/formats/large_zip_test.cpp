#include "metatrace/formats/torch_save.h"

#include <doctest/doctest.h>

using namespace metatrace;

namespace {

/// A file of which only the short writes are kept. The rest is zeros.
class SparseSource : public ByteSource {
public:
  SparseSource(uint64_t size, std::map<uint64_t, std::string> parts) : ByteSource(size), parts_(std::move(parts)) {}

private:
  void readInside(uint64_t offset, std::span<char> target) override {
    std::memset(target.data(), 0, target.size());
    for (const auto& [start, bytes] : parts_)
      if (const uint64_t from = std::max(start, offset); from < start + bytes.size() && from < offset + target.size())
        bytes.copy(target.data() + (from - offset), offset + target.size() - from, from - start);
  }

  std::map<uint64_t, std::string> parts_;
};

}  // namespace

TEST_CASE("F18: sizes and offsets from 2^32 - 1 on") {
  constexpr int64_t kRow = 65537;  // 65,535 of these are 2^32 - 1.
  TorchWriter writer;
  const pickle::Value large = writer.contiguousTensor(DType::UInt8, {65535, kRow}, [](const Sink& sink) {
    const std::string zeros(kRow, '\0');
    for (int row = 0; row < 65535; ++row) sink(zeros);
  });
  const pickle::Value after = writer.contiguousTensor(DType::UInt8, {3}, [](const Sink& sink) { sink("end"); });
  uint64_t size = 0;
  std::map<uint64_t, std::string> parts;
  writer.write(writer.arena().tuple({large, after}), [&](std::string_view bytes) {
    if (bytes.size() < kRow) parts[size] = bytes;
    size += bytes.size();
  });

  const TorchArchive archive(std::make_shared<SparseSource>(size, parts));
  CHECK(archive.tensor(archive.root()[0]).value().stored.storage->size() == UINT32_MAX);
  CHECK(archive.tensor(archive.root()[1]).value().stored.storage->readUpTo(0, 9) == "end");
}
