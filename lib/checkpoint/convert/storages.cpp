#include "convert/storages.h"

#include "convert/casts.h"
#include "convert/footprint.h"
#include "data/elements.h"
#include "metatrace/support/order_by.h"
#include "subject.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::checkpoint {
namespace {

/// Views of one storage whose spans overlap, and so must keep their distances.
struct Stretch {
  int64_t start;
  int64_t end;
  std::vector<Footprint> views;
};

class SlabConverter {
public:
  SlabConverter(const StoredTensor& any, DType dtype)
      : all_{any.storage,
             any.dtype,
             {static_cast<int64_t>(any.storage->size()) / itemSize(any.dtype)},
             {1},
             0,
             false,
             false,
             any.isBigEndian},
        dtype_(dtype) {}

  /// The elements [from, to) in the new dtype, with 0 for those that no view covers.
  std::string_view convert(std::span<const Footprint> views, int64_t from, int64_t to) {
    try {
      fill(views, from, to);
    } catch (const OutOfRange& error) {
      if (views.size() == 1) refuseCast(fmt::format("{}: {}", views[0].key, error.what()));
      for (const Footprint& view : views) convert({&view, 1}, from, to);  // One of them fails under its own key.
      throw;
    }
    return result_;
  }

private:
  void fill(std::span<const Footprint> views, int64_t from, int64_t to) {
    const int64_t count = to - from;
    result_.resize(count * itemSize(dtype_));
    if (llvm::any_of(views, [&](const Footprint& view) { return view.covers(from, to); }))
      return readRegion(all_, {from}, {result_.data(), dtype_, {count}, {1}});
    const int64_t width = itemSize(all_.dtype);
    raw_.resize(count * width);
    covered_.assign(count * width, '\0');
    readRegion(all_, {from}, {raw_.data(), all_.dtype, {count}, {1}});
    for (const Footprint& view : views)
      view.forEachRun(from, to, [&](int64_t start, int64_t end) {
        std::memcpy(&covered_[(start - from) * width], &raw_[(start - from) * width], (end - start) * width);
      });
    cast(covered_.data(), all_.dtype, result_.data(), dtype_, count);
  }

  StoredTensor all_;
  DType dtype_;
  std::string raw_;
  std::string covered_;
  std::string result_;
};

/// The views are of one storage and one dtype.
void repack(TorchWriter& writer, std::vector<Footprint> views, DType dtype) {
  llvm::stable_sort(views, orderBy(&Footprint::start));
  const SavedView& first = *views[0].view;
  std::vector<Stretch> stretches;
  for (Footprint& view : views) {
    if (stretches.empty() || view.start >= stretches.back().end) stretches.push_back({view.start, view.end, {}});
    stretches.back().end = std::max(stretches.back().end, view.end);
    stretches.back().views.push_back(std::move(view));
  }
  int64_t count = 0;
  for (const Stretch& stretch : stretches) count += stretch.end - stretch.start;

  // It runs after the views are gone, and so uses only their footprints.
  auto produce = [stretches, any = first.stored, dtype](const Sink& sink) {
    constexpr int64_t kSlabElements = 1 << 18;
    SlabConverter converter(any, dtype);
    for (const Stretch& stretch : stretches)
      for (int64_t from = stretch.start; from < stretch.end; from += kSlabElements)
        sink(converter.convert(stretch.views, from, std::min(from + kSlabElements, stretch.end)));
    any.storage->finishCheck();
  };
  const pickle::Value storage = writer.storage(dtype, contiguousBytes({count}, dtype), produce, first.device);
  int64_t position = 0;
  for (const Stretch& stretch : stretches) {
    for (const Footprint& view : stretch.views) {
      StoredTensor layout = view.view->stored;
      layout.dtype = dtype;
      layout.offset = position + view.start - stretch.start;
      writer.move(*view.view, storage, layout);
    }
    position += stretch.end - stretch.start;
  }
}

}  // namespace

void repackStorages(TorchWriter& writer, pickle::Value root, const std::map<uintptr_t, ViewCast>& casts, bool trims) {
  const std::vector<SavedView> views = writer.viewsIn(root);
  // By storage, dtype, and new dtype.
  std::map<std::tuple<const CheckedBytes*, DType, DType>, std::vector<Footprint>> groups;
  for (const SavedView& view : views) {
    const auto found = casts.find(view.call.identity());
    const ViewCast cast = found == casts.end() ? ViewCast{view.stored.dtype, ""} : found->second;
    if (cast.dtype != view.stored.dtype || view.stored.isBigEndian || (trims && !view.isStorageHeld))
      groups[{view.stored.storage.get(), view.stored.dtype, cast.dtype}].emplace_back(view, cast.key);
  }
  for (auto& [kind, group] : groups) {
    const auto [storage, before, after] = kind;
    const auto count = static_cast<int64_t>(storage->size()) / itemSize(before);
    const bool isWhole = llvm::any_of(group, [&](const Footprint& view) { return view.covers(0, count); });
    if (before != after || group[0].view->stored.isBigEndian || !isWhole) repack(writer, std::move(group), after);
  }
}

}  // namespace metatrace::checkpoint
