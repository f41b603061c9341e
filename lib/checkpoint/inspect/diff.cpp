#include "data/digest.h"
#include "data/elements.h"
#include "inspect/nesting_diff.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "read/contents.h"
#include "tally.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <cmath>

namespace metatrace::checkpoint {
namespace {

bool isRealNumber(DType dtype) { return canConvert(dtype, DType::Float64); }

/// `0.5 at [3, 1]`.
std::string elementText(const char* element, const TensorInfo& info, int64_t position) {
  Ints index = info.sizes;
  for (size_t dim = index.size(); dim-- > 0; position /= info.sizes[dim]) index[dim] = position % info.sizes[dim];
  std::string text = "0x" + llvm::toHex(llvm::StringRef(element, itemSize(info.dtype)), /*LowerCase=*/true);
  auto as = [&]<class Number>(Number number, DType dtype) {
    cast(element, info.dtype, reinterpret_cast<char*>(&number), dtype, 1);
    return fmt::format("{}", number);
  };
  if (isRealNumber(info.dtype))
    text = info.dtype == DType::Float64  ? as(0.0, DType::Float64)
           : info.dtype == DType::UInt64 ? as(uint64_t{0}, DType::UInt64)
           : isFloating(info.dtype)      ? as(0.0F, DType::Float32)
                                         : as(int64_t{0}, DType::Int64);
  return index.empty() ? text : fmt::format("{} at {}", text, index);
}

/// Adds the elements that differ in two runs of one tensor, which start at its element `start`.
void compareRuns(std::string_view a, std::string_view b, const TensorInfo& info, int64_t start, KeyDifference& found) {
  constexpr int64_t kRun = 1024;
  const int64_t width = itemSize(info.dtype);
  const bool hasGaps = isRealNumber(info.dtype);
  for (int64_t done = 0, total = std::ssize(a) / width; done < total; done += kRun) {
    const int64_t count = std::min(kRun, total - done);
    const char* runs[] = {a.data() + done * width, b.data() + done * width};
    if (std::memcmp(runs[0], runs[1], count * width) == 0) continue;
    double numbers[2][kRun];
    for (int side = 0; side < 2 && hasGaps; ++side)
      cast(runs[side], info.dtype, reinterpret_cast<char*>(numbers[side]), DType::Float64, count);
    for (int64_t i = 0; i < count; ++i) {
      if (std::memcmp(runs[0] + i * width, runs[1] + i * width, width) == 0) continue;
      if (found.elements++ == 0) {
        found.first = elementText(runs[0] + i * width, info, start + done + i);
        found.second = elementText(runs[1] + i * width, info, start + done + i);
      }
      if (!hasGaps) continue;
      const double gap = std::abs(numbers[0][i] - numbers[1][i]);
      if (std::isnan(gap) || gap > found.largestGap.value_or(-1)) found.largestGap = gap;
    }
  }
}

/// A digest of an item as it is pickled, and what Python would print.
std::pair<std::string, std::string> canonicalValue(const Checkpoint& checkpoint, const Entry& entry, size_t chunk = 0) {
  const Contents& contents = checkpoint.contents();
  const SavedValue opened = contents.openValue(entry, chunk);
  if (!opened.archive)
    return {sha256Of([&](const Sink& sink) { contents.streamArchive(entry, chunk, sink); }),
            "(bytes of a planner's own)"};
  return {sha256Of([&](const Sink& sink) { contents.aboutChunk(entry, chunk, [&] { opened.write(sink); }); }),
          describe(opened.value)};
}

bool isOnlyPickled(const Checkpoint& checkpoint, const Entry& entry) {
  const Held* held = checkpoint.contents().heldOf(entry);
  return !checkpoint.whyNoData(entry).empty() && (!held || held->archive);
}

struct Differ {
  /// Without a field if they are equal.
  KeyDifference compare(const Entry& a, const Entry& b) {
    if (!a.tensor && !b.tensor) {
      if (!result.comparedData) return {};
      const auto [x, y] = std::pair(canonicalValue(first, a), canonicalValue(second, b));
      return {a.key, x.first == y.first ? "" : "value", x.second, y.second};
    }
    KeyDifference found{a.key, "", kindText(a.tensor), kindText(b.tensor)};
    if (!a.tensor || !b.tensor || a.tensor->layout != b.tensor->layout)
      found.field = "kind";
    else if (!isSame(a.tensor->sizes, b.tensor->sizes))
      found.field = "sizes";
    else if (a.tensor->dtypeName() != b.tensor->dtypeName())
      found.field = "dtype";
    else if (result.comparedData)
      return compareData(a, b, *a.tensor);
    tally.add(a.bytes());
    return found;
  }

  KeyDifference compareData(const Entry& a, const Entry& b, const TensorInfo& info) {
    if (!first.whyNoData(a).empty() || !second.whyNoData(b).empty()) {
      // Tensors that are pickled alike are equal, but equal ones need not be pickled alike.
      bool areAlike = isOnlyPickled(first, a) && isOnlyPickled(second, b) && a.chunks.size() == b.chunks.size();
      for (size_t i = 0; areAlike && i < a.chunks.size(); ++i)
        areAlike = a.chunks[i].box == b.chunks[i].box && canonicalValue(first, a, i) == canonicalValue(second, b, i);
      if (!areAlike) result.notCompared.push_back(a.key);
      return {};
    }
    const Box whole = Box::whole(info.sizes);
    KeyDifference found{a.key, "", "", ""};
    TensorReader readers[] = {{first.contents(), a, whole}, {second.contents(), b, whole}};
    forEachSlab(whole, TensorReader::kSlabBytes / itemSize(info.dtype), [&](const Box& slab) {
      compareRuns(readers[0].read(slab, info.dtype), readers[1].read(slab, info.dtype), info, found.of, found);
      found.of += slab.volume();
      tally.add(slab.volume() * itemSize(info.dtype));
    });
    if (found.elements > 0) found.field = "data";
    return found;
  }

  const Checkpoint& first;
  const Checkpoint& second;
  ByteTally tally;
  Diff result;
};

}  // namespace

Diff diff(const Checkpoint& first, const Checkpoint& second, bool comparesData, const Progress& progress) {
  Differ differ{first, second, ByteTally(progress), {.comparedData = comparesData}};
  Diff& result = differ.result;
  for (const Entry& entry : second.metadata().entries())
    if (!first.metadata().find(entry.key)) result.onlyInSecond.push_back(entry.key);
  for (const Entry& entry : first.metadata().entries())
    second.metadata().find(entry.key) ? differ.tally.expect(entry.bytes()) : result.onlyInFirst.push_back(entry.key);
  for (const Entry& entry : first.metadata().entries()) {
    const Entry* other = second.metadata().find(entry.key);
    if (!other) continue;
    if (KeyDifference found = differ.compare(entry, *other); !found.field.empty())
      result.differences.push_back(std::move(found));
    else
      ++result.same;
  }
  llvm::move(nestingDifferences(first.contents(), second.contents()), std::back_inserter(result.differences));
  result.same -= result.notCompared.size();
  return result;
}

}  // namespace metatrace::checkpoint
