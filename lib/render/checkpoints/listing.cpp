#include "metatrace/render/checkpoints.h"
#include "metatrace/render/dump.h"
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

void reportListingJson(const Listing& listing, bool hasDigests, const Sink& sink) {
  JsonWriter json(sink);
  json.raw(R"({"version":1,"format":)").string(name(listing.format)).raw(",\n\"tensors\":{");
  std::vector<std::string> others;
  std::string_view separator = "\n";
  for (const ListedItem& item : listing.items) {
    const checkpoint::Entry& entry = *item.entry;
    if (!entry.tensor) {
      others.push_back(entry.key);
      continue;
    }
    json.raw(std::exchange(separator, ",\n")).string(entry.key).raw(R"(:{"dtype":)").string(entry.tensor->dtypeName());
    json.raw(R"(,"sizes":[)").join(entry.tensor->sizes, [&](int64_t size) { json.integer(size); });
    json.raw(R"(],"storage":)").integer(item.storage).raw(R"(,"chunks":)").integer(std::ssize(entry.chunks));
    if (!item.note.empty()) json.raw(R"(,"unreadable":)").string(item.note);
    if (hasDigests) item.sha256.empty() ? json.raw(R"(,"sha256":null)") : json.raw(R"(,"sha256":)").string(item.sha256);
    json.raw("}");
  }
  writeStrings(json.raw("},\n\"bytes_items\":"), others);
  json.raw("}\n").flush();
}

}  // namespace metatrace
