#pragma once

#include "metatrace/formats/byte_source.h"

namespace metatrace {

/// Writes a zip as PyTorch does: in one pass, with stored members whose data is aligned to 64 bytes, and ZIP64.
class ZipWriter {
public:
  explicit ZipWriter(const Sink& sink) : sink_(sink) {}

  void add(std::string_view name, std::string_view bytes);
  /// Throws InputError unless `produce` gives exactly `size` bytes.
  void add(std::string_view name, uint64_t size, const ByteProducer& produce);
  void finish();

private:
  void emit(std::string_view bytes);

  const Sink& sink_;
  uint64_t offset_ = 0;
  uint64_t members_ = 0;
  std::string directory_;
};

}  // namespace metatrace
