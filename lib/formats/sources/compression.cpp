#include "metatrace/formats/byte_source.h"
#include "metatrace/support/errors.h"
#include "metatrace/support/interruption.h"

#include <fmt/core.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

namespace metatrace {
namespace {

constexpr size_t kPackedBlockBytes = size_t{1} << 17;
/// A zstd stream that holds no more than this is kept in memory.
constexpr size_t kMostKeptBytes = size_t{1} << 20;
/// So much of a longer stream's end is kept, since a zip's directory is there.
constexpr size_t kKeptTailBytes = size_t{1} << 17;

/// One pass over a compressed stream.
class Decoder {
public:
  explicit Decoder(ByteSource& packed) : packed_(packed) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  uint64_t position() const { return position_; }

  /// Fills `target` unless the stream ends first. Returns the count.
  size_t decode(std::span<char> target) {
    std::span<char> rest = target;
    while (!rest.empty()) {
      checkInterruption();
      if (input_.empty()) {
        input_ = block_ = packed_.readUpTo(consumed_, kPackedBlockBytes);
        consumed_ += block_.size();
      }
      if (input_.empty() && isAtEnd_) break;
      const size_t before = input_.size() + rest.size();
      isAtEnd_ = step(input_, rest);
      if (input_.size() + rest.size() != before) continue;
      if (!isAtEnd_) throw InputError("its compressed data is cut short");
      break;
    }
    position_ += target.size() - rest.size();
    return target.size() - rest.size();
  }

private:
  /// Advances both. Returns whether the stream may end here.
  virtual bool step(std::string_view& input, std::span<char>& output) = 0;

  ByteSource& packed_;
  std::string block_;
  std::string_view input_;
  uint64_t consumed_ = 0;
  uint64_t position_ = 0;
  bool isAtEnd_ = false;
};

class Inflater : public Decoder {
public:
  explicit Inflater(ByteSource& packed) : Decoder(packed) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() override { inflateEnd(&stream_); }

private:
  bool step(std::string_view& input, std::span<char>& output) override {
    const auto room = static_cast<uInt>(std::min<size_t>(output.size(), UINT32_MAX));
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = room;
    const int status = ::inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      throw InputError("its deflated data is damaged");
    input.remove_prefix(input.size() - stream_.avail_in);
    output = output.subspan(room - stream_.avail_out);
    return status == Z_STREAM_END;
  }

  z_stream stream_ = {};
};

size_t checkedZstd(size_t result) {
  if (ZSTD_isError(result)) throw InputError(fmt::format("its zstd stream is damaged: {}", ZSTD_getErrorName(result)));
  return result;
}

class ZstdDecoder : public Decoder {
public:
  explicit ZstdDecoder(ByteSource& packed) : Decoder(packed) {
    if (!context_) throw std::bad_alloc();
  }

private:
  bool step(std::string_view& input, std::span<char>& output) override {
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{output.data(), output.size(), 0};
    const size_t pending = checkedZstd(ZSTD_decompressStream(context_.get(), &out, &in));
    input.remove_prefix(in.pos);
    output = output.subspan(out.pos);
    return pending == 0;
  }

  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

template <class Codec>
class DecodedSource : public ByteSource {
public:
  DecodedSource(Source packed, uint64_t size, std::string tail = {})
      : ByteSource(size), packed_(std::move(packed)), tail_(std::move(tail)) {}

private:
  void readInside(uint64_t offset, std::span<char> target) override {
    if (size() - offset <= tail_.size()) {
      tail_.copy(target.data(), target.size(), tail_.size() - (size() - offset));
      return;
    }
    std::unique_ptr<Codec> decoder = std::move(decoder_);  // One that throws is not used again.
    if (!decoder || decoder->position() > offset) decoder = std::make_unique<Codec>(*packed_);
    auto fill = [&](std::span<char> part) {
      if (decoder->decode(part) < part.size()) throw InputError("its compressed data ends early");
    };
    for (std::string skipped; decoder->position() < offset; fill(skipped))
      skipped.resize(std::min<uint64_t>(kPackedBlockBytes, offset - decoder->position()));
    fill(target);
    if (size() - decoder->position() > tail_.size()) decoder_ = std::move(decoder);
  }

  Source packed_;
  std::string tail_;
  std::unique_ptr<Codec> decoder_;
};

}  // namespace

Source inflated(Source packed, uint64_t size) {
  return std::make_shared<DecodedSource<Inflater>>(std::move(packed), size);
}

/// The stream need not state its size, so one pass finds that out.
Source unzstd(Source packed) {
  ZstdDecoder decoder(*packed);
  std::string kept;
  for (size_t count = kPackedBlockBytes; count == kPackedBlockBytes;) {
    if (kept.size() > kMostKeptBytes) kept.erase(0, kept.size() - kKeptTailBytes);
    const size_t start = kept.size();
    kept.resize(start + kPackedBlockBytes);
    count = decoder.decode(std::span(kept).subspan(start));
    kept.resize(start + count);
  }
  if (kept.size() < decoder.position()) kept.erase(0, kept.size() - kKeptTailBytes);
  kept.shrink_to_fit();
  return std::make_shared<DecodedSource<ZstdDecoder>>(std::move(packed), decoder.position(), std::move(kept));
}

void compressZstd(const ByteProducer& produce, const Sink& sink) {
  const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  std::string block(ZSTD_CStreamOutSize(), '\0');
  auto compress = [&](std::string_view bytes, ZSTD_EndDirective directive) {
    ZSTD_inBuffer in{bytes.data(), bytes.size(), 0};
    for (bool isDone = false; !isDone;) {
      ZSTD_outBuffer out{block.data(), block.size(), 0};
      const size_t pending = checkedZstd(ZSTD_compressStream2(context.get(), &out, &in, directive));
      sink({block.data(), out.pos});
      isDone = directive == ZSTD_e_end ? pending == 0 : in.pos == in.size;
    }
  };
  produce([&](std::string_view bytes) { compress(bytes, ZSTD_e_continue); });
  compress({}, ZSTD_e_end);
}

}  // namespace metatrace
