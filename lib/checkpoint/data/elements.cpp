#include "data/elements.h"

#include "metatrace/support/order_by.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <array>
#include <utility>

namespace metatrace::checkpoint {
namespace {

/// A dimension of two tensors, with strides in bytes.
struct Loop {
  int64_t size;
  int64_t targetStep;
  int64_t sourceStep;
};

/// Innermost first, by the target's strides, and merged where both tensors allow it.
InlineVector<Loop> loopsOver(const TensorData& target, const TensorData& source) {
  InlineVector<Loop> loops;
  for (size_t dim = 0; dim < target.sizes.size(); ++dim)
    if (target.sizes[dim] > 1)
      loops.push_back({target.sizes[dim], target.strides[dim] * itemSize(target.dtype),
                       source.strides[dim] * itemSize(source.dtype)});
  llvm::sort(loops, orderBy(&Loop::targetStep));
  for (size_t i = loops.size(); i-- > 1;) {
    Loop& inner = loops[i - 1];
    if (inner.size * inner.targetStep != loops[i].targetStep || inner.size * inner.sourceStep != loops[i].sourceStep)
      continue;
    inner.size *= loops[i].size;
    loops.eraseAt(i);
  }
  if (loops.empty()) loops.push_back({1, 0, 0});
  return loops;
}

template <size_t kBytes>
void moveEach(char* target, const char* source, Loop row) {
  for (int64_t i = 0; i < row.size; ++i) std::memcpy(target + i * row.targetStep, source + i * row.sourceStep, kBytes);
}

void moveRow(char* target, const char* source, Loop row, int64_t bytes) {
  if (row.targetStep == bytes && row.sourceStep == bytes) return void(std::memcpy(target, source, row.size * bytes));
  switch (bytes) {
  case 1: return moveEach<1>(target, source, row);
  case 2: return moveEach<2>(target, source, row);
  case 4: return moveEach<4>(target, source, row);
  case 8: return moveEach<8>(target, source, row);
  default: return moveEach<16>(target, source, row);
  }
}

/// Between the bits that a tensor with these flags holds and the values that they mean, either way.
void applyFlags(char* elements, int64_t count, const TensorData& tensor) {
  const bool isPair = isComplex(tensor.dtype);
  if (!tensor.isNeg && !(tensor.isConj && isPair)) return;
  const int64_t width = itemSize(toReal(tensor.dtype));
  for (int64_t i = 0; i < (isPair ? 2 * count : count); ++i) {
    if (tensor.isNeg == (isPair && tensor.isConj && i % 2 == 1)) continue;
    uint64_t bits = 0;
    std::memcpy(&bits, elements + i * width, width);
    bits = isInexact(tensor.dtype) ? bits ^ uint64_t { 1 } << (8 * width - 1) : -bits;
    std::memcpy(elements + i * width, &bits, width);
  }
}

bool holdAlike(const TensorData& a, const TensorData& b) {
  return a.dtype == b.dtype && a.isConj == b.isConj && a.isNeg == b.isNeg;
}

/// Gathers elements from any number of rows, converts them together, and scatters them.
class RowConverter {
public:
  RowConverter(const TensorData& target, const TensorData& source, Loop row)
      : target_(target), source_(source), row_(row), to_(itemSize(target.dtype)), from_(itemSize(source.dtype)) {}

  void add(char* target, const char* source) {
    for (int64_t done = 0; done < row_.size;) {
      const int64_t count = std::min(kBatch - count_, row_.size - done);
      moveRow(in_.data() + count_ * from_, source + done * row_.sourceStep, {count, from_, row_.sourceStep}, from_);
      pieces_.push_back({target + done * row_.targetStep, count});
      done += count;
      if ((count_ += count) == kBatch) flush();
    }
  }

  void flush() {
    applyFlags(in_.data(), count_, source_);
    cast(in_.data(), source_.dtype, out_.data(), target_.dtype, count_);
    applyFlags(out_.data(), count_, target_);
    const char* next = out_.data();
    for (const Piece& piece : pieces_)
      moveRow(piece.target, std::exchange(next, next + piece.count * to_), {piece.count, row_.targetStep, to_}, to_);
    pieces_.clear();
    count_ = 0;
  }

private:
  static constexpr int64_t kBatch = 1024;

  struct Piece {
    char* target;
    int64_t count;
  };

  const TensorData& target_;
  const TensorData& source_;
  Loop row_;
  int64_t to_;
  int64_t from_;
  int64_t count_ = 0;
  InlineVector<Piece> pieces_;
  std::array<char, 16 * kBatch> in_;
  std::array<char, 16 * kBatch> out_;
};

template <class Visit>
void forEachRow(std::span<const Loop> loops, char* target, const char* source, const Visit& visit) {
  if (loops.size() == 1) return visit(target, source);
  const Loop& outer = loops.back();
  for (int64_t i = 0; i < outer.size; ++i)
    forEachRow(loops.first(loops.size() - 1), target + i * outer.targetStep, source + i * outer.sourceStep, visit);
}

void swapBytes(std::string& elements, DType dtype) {
  const int64_t width = itemSize(toReal(dtype));
  for (auto element = elements.begin(); element != elements.end(); element += width)
    std::ranges::reverse(element, element + width);
}

/// Reads a region in parts whose bytes are close together in the file and few enough to stay in the processor's cache.
class RegionReader {
public:
  explicit RegionReader(const StoredTensor& stored) : stored_(stored), width_(itemSize(stored.dtype)) {}

  void read(int64_t first, const TensorData& target) {
    constexpr int64_t kMostBuffered = int64_t{1} << 19;
    constexpr int64_t kCheaperThanACall = int64_t{1} << 13;
    TensorData source{nullptr, stored_.dtype, target.sizes, stored_.strides, {}, stored_.isConj, stored_.isNeg};
    const int64_t bytes = contiguousBytes(target.sizes, stored_.dtype);
    const int64_t span = elementsSpanned(target.sizes, stored_.strides) * width_;
    const InlineVector<Loop> loops = loopsOver(target, source);
    if (holdAlike(target, source) && !stored_.isBigEndian && loops.size() == 1 && loops[0].targetStep == width_ &&
        loops[0].sourceStep == width_)
      return stored_.storage->read(first * width_, {static_cast<char*>(target.first), static_cast<size_t>(bytes)});
    if (span > kMostBuffered || (span > kCheaperThanACall && span / 2 >= bytes)) return readHalves(first, target);

    buffer_.resize(span);
    stored_.storage->read(first * width_, buffer_);
    if (stored_.isBigEndian) swapBytes(buffer_, stored_.dtype);
    source.first = buffer_.data();
    copyElements(target, source);
  }

private:
  void readHalves(int64_t first, const TensorData& target) {
    auto strideOf = [&](size_t dim) { return target.sizes[dim] > 1 ? stored_.strides[dim] : -1; };
    size_t outer = 0;
    for (size_t dim = 1; dim < target.sizes.size(); ++dim)
      if (strideOf(dim) > strideOf(outer)) outer = dim;
    Box half = Box::whole(target.sizes);
    half.sizes[outer] /= 2;
    read(first, target.narrowed(half));
    half.offsets[outer] = half.sizes[outer];
    half.sizes[outer] = target.sizes[outer] - half.offsets[outer];
    read(first + half.offsets[outer] * stored_.strides[outer], target.narrowed(half));
  }

  const StoredTensor& stored_;
  int64_t width_;
  std::string buffer_;
};

}  // namespace

void copyElements(const TensorData& target, const TensorData& source) {
  if (Box::whole(target.sizes).volume() == 0) return;
  const InlineVector<Loop> loops = loopsOver(target, source);
  auto* to = static_cast<char*>(target.first);
  const auto* from = static_cast<const char*>(source.first);
  if (const int64_t width = itemSize(target.dtype); holdAlike(target, source))
    return forEachRow(loops, to, from, [&](char* row, const char* other) { moveRow(row, other, loops[0], width); });
  RowConverter converter(target, source, loops[0]);
  forEachRow(loops, to, from, [&](char* row, const char* other) { converter.add(row, other); });
  converter.flush();
}

bool isPlain(const TensorData& data) {
  const Ints strides = rowMajorStrides(data.sizes);
  for (size_t dim = 0; dim < strides.size(); ++dim)
    if (data.sizes[dim] > 1 && data.strides[dim] != strides[dim]) return false;
  return !data.isConj && !data.isNeg;
}

void streamElements(const TensorData& data, const Sink& sink) {
  constexpr int64_t kSlabBytes = int64_t{1} << 20;
  const Box whole = Box::whole(data.sizes);
  const int64_t width = itemSize(data.dtype);
  if (whole.volume() == 0) return;
  if (isPlain(data)) return sink({static_cast<const char*>(data.first), static_cast<size_t>(whole.volume() * width)});
  std::string slab;
  forEachSlab(whole, kSlabBytes / width, [&](const Box& box) {
    slab.resize(box.volume() * width);
    copyElements({slab.data(), data.dtype, box.sizes, rowMajorStrides(box.sizes)}, data.narrowed(box));
    sink(slab);
  });
}

void readRegion(const StoredTensor& stored, const Ints& offsets, const TensorData& target) {
  if (!canConvert(stored.dtype, target.dtype))
    throw InputError(fmt::format("{} cannot be converted to {}", stored.dtype, target.dtype));
  if (Box::whole(target.sizes).volume() == 0) return;
  int64_t first = stored.offset;
  for (size_t dim = 0; dim < offsets.size(); ++dim) first += offsets[dim] * stored.strides[dim];
  RegionReader(stored).read(first, target);
}

}  // namespace metatrace::checkpoint
