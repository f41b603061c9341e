#pragma once

// Between nested values and flat keys, for our own states and for pickles alike.

#include "metatrace/checkpoint/metadata.h"
#include "metatrace/formats/pickle.h"

#include <fmt/core.h>

#include <unordered_set>

namespace metatrace::checkpoint {

using PathPart = Path::value_type;

/// The dicts and lists around some items.
struct Nest {
  static constexpr size_t kNoItem = SIZE_MAX;

  PathPart name = {};
  /// An item's position, unless this is a dict or a list.
  size_t item = kNoItem;
  std::vector<Nest> children = {};

  bool isList() const { return !children.empty() && std::holds_alternative<int64_t>(children[0].name); }
};

std::string textOf(const PathPart& part);

/// The nest whose item `i` has `paths[i]`. A list has a child for each position, and one that no path names is an empty
/// nest. Throws InputError if the paths contradict each other.
Nest nestOf(std::span<const Path* const> paths);

enum class NodeKind : uint8_t { Dict, List, Tensor, Other };

/// `Tree` has a type `Node`, and for one of those `kindOf`, `identityOf` and `forEachChild`, which visits names and
/// nodes. A pickle can name one dict many times, or hold itself, so all that grows is bounded.
template <class Tree>
class Flattener {
public:
  using Node = typename Tree::Node;

  struct Item {
    std::string key;
    Path path;
    Node node;
  };

  /// A dict or a list at a key for which `isWhole` holds is one item. So is a root that cannot be opened, as `value`.
  explicit Flattener(Node root, std::function<bool(const std::string&)> isWhole = nullptr)
      : isWhole_(std::move(isWhole)) {
    if (!isOpened(root, 0)) enter("value");
    visit(root, nest);
  }

  std::vector<Item> items;
  Nest nest;

private:
  static constexpr size_t kMostNodes = 2'000'000;
  static constexpr size_t kMostKeyBytes = size_t{1} << 29;

  static void checkDepth(size_t depth) {
    if (depth > pickle::kDeepestNesting)
      throw InputError(fmt::format("a value is nested more than {} deep, or holds itself", pickle::kDeepestNesting));
  }

  bool isOpened(Node node, size_t depth) {
    const NodeKind kind = Tree::kindOf(node);
    if (kind != NodeKind::List) return kind == NodeKind::Dict;
    checkDepth(depth);
    if (const auto [known, isNew] = lists_.try_emplace(Tree::identityOf(node), false); !isNew) return known->second;
    bool holdsAny = false;
    Tree::forEachChild(node, [&](const PathPart&, Node child) {
      holdsAny = holdsAny || Tree::kindOf(child) == NodeKind::Tensor || isOpened(child, depth + 1);
    });
    return lists_[Tree::identityOf(node)] = holdsAny;
  }

  void enter(const PathPart& part) {
    (path_.empty() ? key_ : key_ += '.') += textOf(part);
    path_.push_back(part);
    keyBytes_ += key_.size() + path_.size() * sizeof(PathPart);
    if (++nodes_ > kMostNodes || keyBytes_ > kMostKeyBytes)
      throw InputError("it has more than 2,000,000 keys, or they take more than 512 MiB");
  }

  void visit(Node node, Nest& place) {
    checkDepth(path_.size());
    if (!isOpened(node, path_.size()) || (isWhole_ && !path_.empty() && isWhole_(key_))) {
      if (!keys_.insert(key_).second) throw InputError(fmt::format("two items have the key {}", key_));
      place.item = items.size();
      return items.push_back({key_, path_, node});
    }
    Tree::forEachChild(node, [&](const PathPart& name, Node child) {
      const size_t length = key_.size();
      enter(name);
      visit(child, place.children.emplace_back(Nest{name}));
      path_.pop_back();
      key_.resize(length);
    });
  }

  std::function<bool(const std::string&)> isWhole_;
  std::string key_;
  Path path_;
  size_t nodes_ = 0;
  size_t keyBytes_ = 0;
  std::unordered_set<std::string> keys_;
  std::unordered_map<uintptr_t, bool> lists_;
};

/// As `flatten`, but a dict or a list that `metadata` has as one bytes item stays whole.
std::vector<FlatItem> flattenAsSaved(const State& state, const Metadata& metadata);

}  // namespace metatrace::checkpoint
