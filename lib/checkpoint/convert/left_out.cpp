#include "convert/left_out.h"

#include "convert/containers.h"
#include "convert/footprint.h"
#include "metatrace/support/order_by.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace metatrace::checkpoint {
namespace {

/// The written views of one storage.
class Sharers {
public:
  void add(const SavedView& view, const std::string& key) { views_.emplace_back(view, key); }

  /// The key of one whose span meets that of `view` and that passes the test. Null if there is none.
  template <typename Test>
  const std::string* find(const SavedView& view, Test test) {
    if (sorted_.empty()) sort();
    const Footprint own(view, "");
    const size_t first = llvm::upper_bound(reach_, own.firstByte()) - reach_.begin();
    for (const Footprint& kept : std::span(sorted_).subspan(first)) {
      if (kept.firstByte() >= own.endByte()) break;
      if (std::invoke(test, kept, own)) return &kept.key;
    }
    return nullptr;
  }

private:
  void sort() {
    for (const auto& [view, key] : views_) sorted_.emplace_back(view, key);
    llvm::stable_sort(sorted_, orderBy(&Footprint::firstByte));
    for (const Footprint& kept : sorted_)
      reach_.push_back(std::max(reach_.empty() ? 0 : reach_.back(), kept.endByte()));
  }

  std::vector<std::pair<SavedView, std::string>> views_;
  std::vector<Footprint> sorted_;
  /// For each, the furthest end among it and those before it.
  std::vector<int64_t> reach_;
};

bool hasAllElementsOf(const Footprint& kept, const Footprint& other) {
  const StoredTensor& a = kept.view->stored;
  const StoredTensor& b = other.view->stored;
  const bool isSame =
      a.offset == b.offset && std::ranges::equal(a.sizes, b.sizes) && std::ranges::equal(a.strides, b.strides);
  return a.dtype == b.dtype && (isSame || kept.covers(other.start, other.end));
}

bool reaches(pickle::Value from, pickle::Value to) {
  bool isFound = false;
  forEachCompound(from, [&](pickle::Value part) { isFound |= part.identity() == to.identity(); });
  return isFound;
}

/// The views that a conversion writes.
class WrittenViews {
public:
  explicit WrittenViews(const ConversionJob& job) {
    const Contents& contents = job.source.contents();
    for (const TorchArchive& archive : contents.archives) finder_.adopt(archive);
    const bool isTorch = job.options.format == Format::Torch;
    for (const Output& output : job.outputs) {
      const Held& held = *contents.heldOf(*output.source);
      const pickle::Value own = held.saved ? held.saved->core : pickle::Value();
      add(held.value, own, output.source->key, isTorch || !held.saved);
      if (!held.saved) objects_.insert(held.value.identity());
    }
    if (isTorch && !job.options.shardBytes && contents.nesting)
      add(nestingWithoutItems(job, finder_.arena()), {}, "a dict's keys or attributes", true);
  }

  /// The views inside the values, with those marked whose storage is written as an object of its own.
  std::vector<SavedView> viewsIn(std::vector<pickle::Value> values) {
    llvm::append_range(values, written_);
    return finder_.viewsIn(finder_.arena().container(pickle::Kind::Tuple, values));
  }
  /// An item's own views. An optimizer only refers to its parameters, and a scheduler to an optimizer that is written.
  std::vector<SavedView> viewsOf(const Held& held) const {
    std::vector<SavedView> views = finder_.viewsIn(held.value);
    if (held.saved || views.empty()) return views;
    std::set<uintptr_t> borrowed;
    forEachCompound(held.value, [&](pickle::Value part) {
      const bool isOther = objects_.contains(part.identity()) && !reaches(part, held.value);
      for (const SavedView& view : finder_.viewsIn(isOther ? part : part.field("param_groups")))
        borrowed.insert(view.call.identity());
    });
    llvm::erase_if(views, [&](const SavedView& view) { return borrowed.contains(view.call.identity()); });
    return views;
  }

  /// An item that is a tensor with all the view's elements, as a tied weight is. Null if there is none.
  const std::string* tensorCovering(const SavedView& view) { return find(shown_, view, hasAllElementsOf); }
  const std::string* tensorOverlapping(const SavedView& view) { return find(shown_, view, &Footprint::overlaps); }
  /// An item with a module that has all the view's elements as a parameter or a buffer.
  const std::string* moduleCovering(const SavedView& view) { return find(weights_, view, hasAllElementsOf); }
  const std::string* holderOf(const SavedView& view) { return find(hidden_, view, &Footprint::overlaps); }

private:
  using ByStorage = std::map<const CheckedBytes*, Sharers>;

  void add(pickle::Value value, pickle::Value own, const std::string& key, bool keepsInsides) {
    if (keepsInsides) written_.push_back(value);
    for (const SavedView& view : finder_.viewsIn(value))
      if (const bool isOwn = view.call.identity() == own.identity(); isOwn || keepsInsides)
        (isOwn ? shown_ : hidden_)[view.stored.storage.get()].add(view, key);
    if (!keepsInsides) return;
    forEachCompound(value, [&](pickle::Value part) {
      for (const char* table : {"_parameters", "_buffers"})
        for (const SavedView& view : finder_.viewsIn(part.field(table)))
          weights_[view.stored.storage.get()].add(view, key);
    });
  }

  template <typename Test>
  static const std::string* find(ByStorage& among, const SavedView& view, Test test) {
    const auto found = among.find(view.stored.storage.get());
    return found == among.end() ? nullptr : found->second.find(view, test);
  }

  TorchWriter finder_;
  std::vector<pickle::Value> written_;
  /// The written items that are no tensors.
  std::set<uintptr_t> objects_;
  /// Those that are items, and those inside items.
  ByStorage shown_;
  ByStorage hidden_;
  /// Those of the latter that are a module's own.
  ByStorage weights_;
};

}  // namespace

void checkLeftOutTensors(ConversionJob& job) {
  const Contents& contents = job.source.contents();
  if (contents.archives.empty()) return;
  std::vector<const Entry*> leftOut;
  std::vector<pickle::Value> values;
  for (const Entry& entry : contents.metadata.entries())
    if (!isChosen(job.options, entry.key)) {
      leftOut.push_back(&entry);
      if (entry.tensor) values.push_back(contents.heldOf(entry)->value);
    }
  WrittenViews written(job);
  std::set<const CheckedBytes*> wholeStorages;
  for (const SavedView& view : written.viewsIn(values))
    if (view.isStorageHeld) wholeStorages.insert(view.stored.storage.get());

  const std::string storage = "a storage that was saved as it is";
  std::vector<std::string> remaining;
  for (const Entry* entry : leftOut)
    for (const SavedView& view : written.viewsOf(*contents.heldOf(*entry))) {
      const std::string* sharer = written.tensorCovering(view);
      // Who names a module with --only wants its weights, whatever else has them.
      if (!sharer && !matchesAny(job.options.exclude, entry->key)) sharer = written.moduleCovering(view);
      if (!sharer) {
        sharer = wholeStorages.contains(view.stored.storage.get()) ? &storage : written.holderOf(view);
        if (sharer)
          throw InputError(
              fmt::format("{} is left out, but its elements would be written inside {}; keep both, or neither",
                          entry->key, *sharer));
      }
      if (!sharer) sharer = written.tensorOverlapping(view);
      if (!sharer) continue;
      remaining.push_back(fmt::format("{} (in {})", entry->key, *sharer));
      break;
    }
  if (!remaining.empty())
    job.result.warnings.push_back("left out, but with elements that a written item shares: " +
                                  firstAndCount(remaining));
}

}  // namespace metatrace::checkpoint
