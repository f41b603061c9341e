#include "metatrace/render/checkpoint_views.h"
#include "metatrace/render/checkpoints.h"
#include "metatrace/tensor/format.h"
#include "phrases.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/MathExtras.h>

namespace metatrace {
namespace {

using checkpoint::ListedItem;
using checkpoint::Listing;
using Rows = std::vector<std::vector<std::string>>;

/// The keys that start with the same parts.
struct KeyTree {
  /// Numbers in names are ordered by value.
  struct Order {
    bool operator()(llvm::StringRef a, llvm::StringRef b) const { return a.compare_numeric(b) < 0; }
  };

  const ListedItem* item = nullptr;
  std::map<llvm::StringRef, KeyTree, Order> children;
  int64_t bytes = 0;
  size_t items = 0;
};

class ListingText {
public:
  ListingText(const Listing& listing, const TreeOptions& options) : listing_(listing), options_(options) {
    for (const ListedItem& item : listing.items)
      if (item.entry->tensor) firstOnStorage_.try_emplace(item.storage, &item);
  }

  std::string run() const {
    constexpr int kMostLevels = 32;
    KeyTree root;
    Rows rows;
    for (const ListedItem& item : listing_.items) {
      if (options_.isFlat) rows.push_back(rowOf(item.entry->key, item));
      llvm::SmallVector<llvm::StringRef> parts;
      llvm::StringRef(item.entry->key).split(parts, '.', kMostLevels);
      KeyTree* node = &root;
      for (size_t level = 0;; node = &node->children[parts[level++]]) {
        node->bytes += item.entry->bytes();
        ++node->items;
        if (level == parts.size()) break;
      }
      node->item = &item;
    }
    if (!options_.isFlat) rows = rowsUnder(root, 0);
    return headline(root.bytes) + "\n\n" + table(rows, "<<><");
  }

private:
  std::string headline(int64_t bytes) const {
    const size_t tensors =
        llvm::count_if(listing_.items, [](const ListedItem& item) { return item.entry->tensor.has_value(); });
    std::string text = fmt::format("{}, {}", counted(tensors, "tensor"), readableBytes(bytes));
    if (firstOnStorage_.size() < tensors) text += fmt::format(", on {}", counted(firstOnStorage_.size(), "storage"));
    if (tensors < listing_.items.size())
      text += fmt::format(", and {}", counted(listing_.items.size() - tensors, "other value"));
    return fmt::format("{} ({}, {})", text, name(listing_.format), counted(listing_.files, "data file"));
  }

  std::vector<std::string> rowOf(const std::string& label, const ListedItem& item) const {
    const checkpoint::Entry& entry = *item.entry;
    if (!entry.tensor) return {label, "value", "", item.note};
    std::string notes = item.sha256;
    auto note = [&](const std::string& text) { (notes += notes.empty() ? "" : "; ") += text; };
    if (entry.chunks.size() > 1) note(counted(entry.chunks.size(), "chunk"));
    if (const ListedItem* first = firstOnStorage_.at(item.storage); first != &item)
      note("shares with " + first->entry->key);
    if (!item.note.empty()) note(item.note);
    const checkpoint::TensorInfo& info = *entry.tensor;
    return {label, fmt::format("{}{}", info.dtypeName(), info.sizes),
            info.unknownDType.empty() ? readableBytes(entry.bytes()) : "", notes};
  }

  /// The first row's label is what follows the node's own name. A chain of single children is one row.
  Rows rowsOf(const KeyTree& top, size_t level) const {
    std::string label;
    const KeyTree* node = &top;
    for (; !node->item && node->children.size() == 1; node = &node->children.begin()->second)
      (label += '.') += node->children.begin()->first;
    if (node->children.empty()) return {rowOf(label, *node->item)};
    const bool isOpen = options_.depth == 0 || level + 1 < options_.depth;
    Rows rows = {
        {label, isOpen ? "" : counted(node->items, "item"), node->bytes > 0 ? readableBytes(node->bytes) : ""}};
    if (!isOpen) return rows;
    if (node->item) rows[0] = rowOf(label, *node->item);
    for (std::vector<std::string>& row : rowsUnder(*node, level + 1))
      rows.emplace_back(std::move(row))[0].insert(0, "  ");
    return rows;
  }

  Rows rowsUnder(const KeyTree& parent, size_t level) const {
    constexpr size_t kFewestFolded = 3;
    std::vector<std::pair<std::string, Rows>> children;
    for (const auto& [name, child] : parent.children) children.emplace_back(name.str(), rowsOf(child, level));
    Rows rows;
    for (size_t first = 0, count = 0; first < children.size(); first += count) {
      auto& [name, own] = children[first];
      uint32_t number = 0;
      const bool isNumbered = !llvm::StringRef(name).getAsInteger(10, number);
      for (count = 1; isNumbered && first + count < children.size(); ++count)
        if (children[first + count].first != std::to_string(number + count) || children[first + count].second != own)
          break;
      if (count < kFewestFolded) count = 1;
      own[0][0].insert(0, count == 1 ? name : fmt::format("{{{}..{}}}", name, number + count - 1));
      if (count > 1) {
        own[0].resize(4);
        own[0][3].insert(0, own[0][3].empty() ? "each" : "each; ");
      }
      llvm::move(own, std::back_inserter(rows));
    }
    return rows;
  }

  const Listing& listing_;
  const TreeOptions& options_;
  std::map<int64_t, const ListedItem*> firstOnStorage_;
};

}  // namespace

void reportListingText(const Listing& listing, const TreeOptions& options, const Sink& sink) {
  finishText(ListingText(listing, options).run(), sink);
}

namespace checkpoint {
namespace {

struct ListedTensor {
  const ListedItem& item;
  const TensorInfo& info;
  bool hasDigest;
};

void describeFields(FieldList<ListedTensor>& fields) {
  fields.record("SavedTensor", "A tensor of a checkpoint.");
  fields.add("dtype", "An unknown one is as the file names it.", [](auto& it) { return it.info.dtypeName(); });
  fields.add("sizes", "One for each dimension.", [](auto& it) { return it.info.sizes; });
  fields.add("storage", "Equal where tensors share a storage.", [](auto& it) { return it.item.storage; });
  fields.add("chunks", "How many pieces it is saved in.", [](auto& it) { return it.item.entry->chunks.size(); });
  fields.addOptional("unreadable", "Why its elements cannot be read.",
                     [](auto& it) { return onlyIf(!it.item.note.empty(), it.item.note); });
  fields.addOptional("sha256", "The digest of its elements, if that was asked for. Null if they cannot be read.",
                     [](auto& it) { return onlyIf(it.hasDigest, onlyIf(!it.item.sha256.empty(), it.item.sha256)); });
}

}  // namespace

void describeFields(FieldList<ListingView>& fields) {
  fields.report("Listing", "The items of a checkpoint.");
  fields.add("format", "How it is stored.", [](auto& it) { return name(it.listing.format); })
      .oneOf({"dcp", "torch", "safetensors"});
  fields.add("tensors", "By key, in the checkpoint's order.", [](const ListingView& it) {
    ByName<ListedTensor> tensors;
    for (const ListedItem& item : it.listing.items)
      if (const std::optional<TensorInfo>& info = item.entry->tensor)
        tensors.emplace_back(item.entry->key, ListedTensor{item, *info, it.hasDigests});
    return tensors;
  });
  fields.add("bytes_items", "The keys of the other values.", [](const ListingView& it) {
    std::vector<std::string_view> keys;
    for (const ListedItem& item : it.listing.items)
      if (!item.entry->tensor) keys.emplace_back(item.entry->key);
    return keys;
  });
}

}  // namespace checkpoint

void reportListingJson(const Listing& listing, bool hasDigests, const Sink& sink) {
  writeJson(checkpoint::ListingView{listing, hasDigests}, sink);
}

}  // namespace metatrace
