#include "overlap_table.h"

#include "checks.h"
#include "metatrace/support/order_by.h"
#include "storage_size.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace metatrace {

struct OverlapTable::Block {
  std::shared_ptr<Storage> storage;
  uintptr_t start = 0, end = 0;
  /// The widest element on the storage, by which alone `start` may move.
  int64_t alignment = 1;
  std::vector<std::weak_ptr<FakeTensor>> fakes = {};
  SweepSchedule schedule = {};

  /// Puts the fakes of this block on `target`, which starts at `targetStart`.
  void moveFakesTo(const std::shared_ptr<Block>& target, uintptr_t targetStart);
};

struct OverlapTable::Span {
  Key key;
  /// If there is one, the memory may be reused once it dies.
  Identity guarantor;
  std::shared_ptr<Block> block;
};

struct OverlapTable::Claim {
  std::shared_ptr<Span> span;
  std::shared_ptr<const void> owner;
  /// As described, from the start of the span.
  int64_t offset = 0;

  static Claim& of(const FakeTensor& fake) { return *static_cast<Claim*>(fake.claim.get()); }
};

namespace {

/// Items of `size` bytes that start at `address`.
struct Grid {
  uintptr_t address;
  int64_t size;
};

/// The highest address that is above no grid's and lies on all of them. Sizes are powers of two, so the widest decides.
uintptr_t commonStart(const std::vector<Grid>& grids) {
  const uintptr_t lowest = std::ranges::min(grids, {}, &Grid::address).address;
  const Grid widest = std::ranges::max(grids, {}, &Grid::size);
  const uintptr_t padding = (lowest - widest.address) % widest.size;
  const uintptr_t start = lowest - padding;
  auto isOnGrid = [&](const Grid& grid) { return (grid.address - start) % grid.size == 0; };
  if (padding > lowest || !llvm::all_of(grids, isOnGrid))
    throw Unsupported("it overlaps another tensor at a distance that is no whole number of elements");
  return start;
}

Identity guarantorOf(const RealTensor& real) { return real.storage.owner ? Identity() : real.storage.identity; }

int64_t elementsBetween(uintptr_t low, uintptr_t high, DType dtype) {
  return static_cast<int64_t>((high - low) / itemSize(dtype));
}

void setTensor(FakeTensor& fake, TensorMeta meta, const std::shared_ptr<Storage>& storage) {
  static_cast<MetaTensor&>(fake) = {std::move(meta), storage, fake.viewOf ? MetaTensor(*fake.viewOf) : MetaTensor()};
}

}  // namespace

void OverlapTable::Block::moveFakesTo(const std::shared_ptr<Block>& target, uintptr_t targetStart) {
  for (const std::weak_ptr<FakeTensor>& weak : std::exchange(fakes, {})) {
    const std::shared_ptr<FakeTensor> fake = weak.lock();
    if (!fake) continue;
    TensorMeta meta = fake->meta();
    meta.offset += elementsBetween(targetStart, start, meta.dtype);
    setTensor(*fake, std::move(meta), target->storage);
    Claim::of(*fake).span->block = target;
    target->fakes.push_back(fake);
  }
}

OverlapTable::~OverlapTable() {
  // An owner's end may be a fake's too, so none is dropped during the walk.
  std::vector<std::shared_ptr<const void>> owners;
  for (const auto& [key, weakSpan] : spans_)
    if (const std::shared_ptr<Span> span = weakSpan.lock())
      for (const std::weak_ptr<FakeTensor>& weak : std::exchange(span->block->fakes, {}))
        if (const std::shared_ptr<FakeTensor> fake = weak.lock()) owners.push_back(std::move(Claim::of(*fake).owner));
}

bool OverlapTable::covers(const RealTensor& real) {
  return hasStorage(real) && real.storage.address.value_or(0) != 0 && real.storage.nbytes > 0;
}

OverlapTable::Key OverlapTable::keyOf(const RealTensor& real) {
  const uintptr_t start = real.storage.address.value_or(0);
  const auto length = static_cast<uint64_t>(real.storage.nbytes);
  return {real.device.type, real.device.index,      static_cast<int>(std::bit_width(length)), start,
          start + length,   guarantorOf(real).key()};
}

std::shared_ptr<OverlapTable::Span> OverlapTable::liveSpan(const Key& key) const {
  const auto found = spans_.find(key);
  std::shared_ptr<Span> span = found == spans_.end() ? nullptr : found->second.lock();
  return span && (!span->guarantor || span->guarantor.isAlive()) ? span : nullptr;
}

std::vector<std::shared_ptr<OverlapTable::Block>> OverlapTable::blocksOverlapping(const Key& key) const {
  std::vector<std::shared_ptr<Block>> blocks;
  for (uint64_t lengths = lengthsSeen_; lengths != 0; lengths &= lengths - 1) {
    const int bits = std::countr_zero(lengths);
    const uintptr_t lowest = key.start - std::min(key.start, uintptr_t{1} << bits);
    const auto last = spans_.lower_bound({key.deviceType, key.deviceIndex, bits, key.end});
    for (auto at = spans_.lower_bound({key.deviceType, key.deviceIndex, bits, lowest}); at != last; ++at) {
      const std::shared_ptr<Span> span = at->first.end > key.start ? liveSpan(at->first) : nullptr;
      if (span && (blocks.empty() || blocks.back() != span->block)) blocks.push_back(span->block);
    }
  }
  // The lowest goes first, since its fakes are the likeliest to stay where they are.
  llvm::sort(blocks, orderBy([](const std::shared_ptr<Block>& block) { return std::pair(block->start, block.get()); }));
  blocks.erase(std::unique(blocks.begin(), blocks.end()), blocks.end());
  return blocks;
}

void OverlapTable::place(FakeTensor& fake, TensorMeta meta, const RealTensor& real, Geometry& geometry,
                         const ShapeEnv& env) {
  const Key key = keyOf(real);
  std::shared_ptr<Span> span = liveSpan(key);
  // Whatever overlaps a known span is in its block already.
  const std::vector<std::shared_ptr<Block>> blocks = span ? std::vector{span->block} : blocksOverlapping(key);

  std::vector<Grid> grids{{key.start, itemSize(real.dtype)}};
  uintptr_t end = key.end;
  for (const std::shared_ptr<Block>& block : blocks) {
    grids.push_back({block->start, block->alignment});
    end = std::max(end, block->end);
  }
  const uintptr_t start = commonStart(grids);
  if (end - start > INT64_MAX) throw Unsupported("with the tensors that it overlaps, it spans 2**63 bytes or more");

  const std::shared_ptr<Block> target =
      blocks.empty() ? std::make_shared<Block>(Block{std::make_shared<Storage>(env, real.device, 0)}) : blocks.front();
  for (const std::shared_ptr<Block>& block : blocks)
    if (block != target || block->start != start) block->moveFakesTo(target, start);
  if (target->start != start || target->end != end) {
    const bool isOwnRange = start == key.start && end == key.end;
    resize(*target->storage,
           isOwnRange ? geometry.storageBytes(meta) : geometry.bytes(static_cast<int64_t>(end - start)));
  }
  target->start = start;
  target->end = end;
  target->alignment = std::ranges::max(grids, {}, &Grid::size).size;

  if (!span) {
    if (schedule_.isDue(spans_.size())) sweep();
    spans_[key] = span = std::make_shared<Span>(Span{key, guarantorOf(real), target});
    lengthsSeen_ |= uint64_t{1} << key.lengthBits;
  }
  meta.offset += elementsBetween(start, key.start, real.dtype);
  setTensor(fake, std::move(meta), target->storage);
  fake.claim = std::make_shared<Claim>(Claim{std::move(span), real.storage.owner, real.offset});
}

void OverlapTable::enlist(const std::shared_ptr<FakeTensor>& fake) {
  Block& block = *Claim::of(*fake).span->block;
  if (block.schedule.isDue(block.fakes.size())) {
    llvm::erase_if(block.fakes, [](const std::weak_ptr<FakeTensor>& weak) { return weak.expired(); });
    block.schedule.noteSweep(block.fakes.size());
  }
  block.fakes.push_back(fake);
}

bool OverlapTable::isAt(const FakeTensor& fake, const RealTensor& real) {
  if (!fake.claim) return false;
  const Claim& claim = Claim::of(fake);
  return claim.span->key == keyOf(real) && claim.offset == real.offset;
}

void OverlapTable::sweep() {
  std::erase_if(spans_, [](const auto& item) { return item.second.expired(); });
  schedule_.noteSweep(spans_.size());
}

}  // namespace metatrace
