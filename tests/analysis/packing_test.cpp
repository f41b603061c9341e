#include "metatrace/analysis/packing.h"
#include "metatrace/support/errors.h"
#include "support/seeds.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace metatrace::test {
namespace {

using analysis::LiveBlock;
using analysis::packBlocks;
using analysis::Packing;

LiveBlock blockOf(int64_t bytes, int64_t first, int64_t last) {
  return {bytes, static_cast<uint32_t>(first), static_cast<uint32_t>(last)};
}

std::vector<LiveBlock> randomBlocks(Random& random, int64_t count, int64_t steps) {
  const int64_t sizes = random.pick({1, 4, 5000}), unit = random.pick({1, 64});
  std::vector<LiveBlock> blocks;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = random.between(0, steps - 1);
    const int64_t last = std::min(steps - 1, first + random.between(0, random.pick<int64_t>({2, 20, steps})));
    blocks.push_back(blockOf(unit * random.between(1, sizes), first, last));
  }
  return blocks;
}

/// Replays the blocks in order of time, and returns the largest total that was live.
int64_t requireApart(const std::vector<LiveBlock>& blocks, const std::vector<int64_t>& offsets, int64_t alignment) {
  std::vector<std::tuple<int64_t, bool, size_t>> events;
  for (size_t i = 0; i < blocks.size(); ++i) {
    events.emplace_back(blocks[i].first, true, i);
    events.emplace_back(int64_t{blocks[i].last} + 1, false, i);
  }
  std::ranges::sort(events);
  std::map<int64_t, int64_t> endsByStart;
  int64_t live = 0, peak = 0;
  for (const auto& [step, isMade, i] : events) {
    const int64_t start = offsets.at(i), end = start + blocks[i].bytes;
    peak = std::max(peak, live += isMade ? blocks[i].bytes : -blocks[i].bytes);
    if (!isMade) {
      endsByStart.erase(start);
      continue;
    }
    const auto above = endsByStart.lower_bound(start);
    REQUIRE((start >= 0 && start % alignment == 0));
    REQUIRE((above == endsByStart.end() || above->first >= end));
    REQUIRE((above == endsByStart.begin() || std::prev(above)->second <= start));
    endsByStart.emplace(start, end);
  }
  return peak;
}

/// The textbook method, which compares each block with every other.
std::vector<int64_t> tightestGapsByBruteForce(const std::vector<LiveBlock>& blocks, int64_t alignment) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return blocks[i].bytes; });
  auto padded = [&](size_t i) { return (blocks[i].bytes + alignment - 1) / alignment * alignment; };
  std::vector<int64_t> offsets(blocks.size(), -1);
  for (const size_t i : order) {
    std::multimap<int64_t, int64_t> met;
    for (size_t j = 0; j < blocks.size(); ++j)
      if (offsets[j] >= 0 && blocks[j].first <= blocks[i].last && blocks[i].first <= blocks[j].last)
        met.emplace(offsets[j], offsets[j] + padded(j));
    int64_t reached = 0, tightest = INT64_MAX;
    for (const auto& [start, end] : met) {
      if (start - reached >= padded(i) && start - reached < tightest) {
        tightest = start - reached;
        offsets[i] = reached;
      }
      reached = std::max(reached, end);
    }
    if (offsets[i] < 0) offsets[i] = reached;
  }
  return offsets;
}

int64_t arenaOf(const std::vector<LiveBlock>& blocks, const std::vector<int64_t>& offsets) {
  int64_t bytes = 0;
  for (size_t i = 0; i < blocks.size(); ++i) bytes = std::max(bytes, offsets[i] + blocks[i].bytes);
  return bytes;
}

TEST_CASE("each way of packing keeps live blocks apart, and none is worse than the textbook's") {
  for (const uint64_t seed : seeds(300)) {
    INFO("METATRACE_SEED=", seed);
    Random random(seed);
    const int64_t steps = random.pick({1, 2, 7, 64, 300}), alignment = random.pick({1, 64, 100});
    const std::vector<LiveBlock> blocks = randomBlocks(random, random.pick({1, 2, 16, 120}), steps);
    const std::vector<int64_t> textbook = tightestGapsByBruteForce(blocks, alignment);
    REQUIRE(analysis::placeLargestFirst(blocks, steps, alignment) == textbook);
    requireApart(blocks, analysis::placeLowestFirst(blocks, steps, alignment), alignment);

    const Packing packing = packBlocks(blocks, alignment);
    REQUIRE(packing.peakBytes == requireApart(blocks, packing.offsets, alignment));
    REQUIRE(packing.arenaBytes == arenaOf(blocks, packing.offsets));
    REQUIRE(packing.arenaBytes <= arenaOf(blocks, textbook));
  }
}

TEST_CASE("blocks stay apart where there are too many gaps to remember") {
  for (const uint64_t seed : seeds(4)) {
    INFO("METATRACE_SEED=", seed);
    Random random(seed);
    const int64_t steps = random.pick({5, 1000});
    std::vector<LiveBlock> blocks = randomBlocks(random, 4000, steps);
    for (LiveBlock& block : blocks) block.bytes = random.between(1, 100'000);
    requireApart(blocks, analysis::placeLargestFirst(blocks, steps, 64), 64);
    requireApart(blocks, analysis::placeLowestFirst(blocks, steps, 64), 64);
  }
}

TEST_CASE("regular lifetimes waste nothing, whatever the sizes") {
  constexpr int64_t kCount = 2000;
  Random random(0);
  auto bytes = [&] { return 64 * random.between(1, 5000); };
  std::map<std::string, std::vector<LiveBlock>> cases;
  for (int64_t i = 0; i < kCount; ++i) {
    cases["all live at the end"].push_back(blockOf(bytes(), i, kCount));
    cases["nested"].push_back(blockOf(bytes(), i, 2 * kCount - i));
    cases["one at a time"].push_back(blockOf(bytes(), i, i));
    cases["a chain of one size"].push_back(blockOf(64, i, i + 1));
    cases["nested, with scratch"].push_back(blockOf(bytes(), 2 * i, 4 * kCount - i));
    cases["nested, with scratch"].push_back(blockOf(bytes(), 2 * i + 1, 2 * i + 1));
  }
  for (const auto& entry : cases) {
    CAPTURE(entry.first);
    const Packing packing = packBlocks(entry.second, 64);
    CHECK(packing.arenaBytes == requireApart(entry.second, packing.offsets, 64));
  }
}

TEST_CASE("packing takes empty blocks and any step, and refuses an arena beyond 64 bits") {
  CHECK(packBlocks({}, 64).arenaBytes == 0);
  const LiveBlock blocks[] = {{0, 0, 5}, {10, 0, UINT32_MAX}, {0, 3, 3}, {100, UINT32_MAX, UINT32_MAX}};
  const Packing packing = packBlocks(blocks, 64);
  CHECK(packing.offsets == std::vector<int64_t>{0, 128, 0, 0});
  CHECK(packing.peakBytes == 110);

  const LiveBlock huge[] = {{int64_t{1} << 62, 0, 1}, {int64_t{1} << 62, 1, 2}};
  CHECK_THROWS_AS(packBlocks(huge, 1), ShapeError);
  const LiveBlock inTurn[] = {{int64_t{1} << 62, 0, 0}, {int64_t{1} << 62, 1, 1}};
  CHECK(packBlocks(inTurn, 1).arenaBytes == int64_t{1} << 62);
}

}  // namespace
}  // namespace metatrace::test
