#include "read/nesting.h"

#include "metatrace/formats/torch_save.h"
#include "read/numpy_scalar.h"

namespace metatrace::checkpoint {
namespace {

using pickle::Kind;
using pickle::Value;

/// Returns how many of the items are entries.
size_t renumber(Nest& nest, const std::vector<Flattener<PickleTree>::Item>& items, const Metadata& metadata) {
  size_t found = 0;
  for (Nest& child : nest.children) found += renumber(child, items, metadata);
  if (nest.item == Nest::kNoItem) return found;
  const Entry* entry = metadata.find(items[nest.item].key);
  nest.item = entry ? metadata.indexOf(*entry) : Nest::kNoItem;
  return entry ? 1 : 0;
}

/// Returns the first item at or under `parent`.
size_t collectFeatures(const Nested& parent, std::vector<Feature>& features) {
  size_t first = parent.nest.item;
  parent.forEachChild([&](Value name, const Nested& child) {
    const size_t item = collectFeatures(child, features);
    if (first == Nest::kNoItem) first = item;
    if (!parent.nest.isList() && !name.is(Kind::String))
      features.push_back({Feature::KeyOfAnotherType, child.key(), "the key " + describe(name), item});
  });
  if (parent.nest.isList()) {
    features.push_back({Feature::Container, parent.key(), "a list", first});
  } else if (parent.prefix.empty()) {
    if (parent.nest.item != Nest::kNoItem) features.push_back({Feature::Container, "", "a bare value", first});
  } else if (!parent.nest.children.empty()) {
    features.push_back({Feature::Container, parent.key(), "a dict", first});
  } else if (isDictionary(parent.value)) {
    features.push_back({Feature::EmptyDict, parent.key(), "an empty dict", first});
  }
  return first;
}

}  // namespace

NodeKind PickleTree::kindOf(Node node) {
  if (node.is(Kind::List)) return NodeKind::List;
  if (TorchArchive::isTensor(node)) return NodeKind::Tensor;
  return isDictionary(node) ? NodeKind::Dict : NodeKind::Other;
}

std::string PickleTree::partFor(Node key) {
  constexpr size_t kLongestKey = 1000;
  if (key.is(Kind::String)) return std::string(key.text());
  const std::optional<std::string> text = textOfNumpyScalar(key);
  return text ? *text : describe(key, kLongestKey);
}

void PickleTree::forEachChild(Node node, const std::function<void(const PathPart&, Node)>& visit) {
  if (node.is(Kind::List))
    for (const Node& child : node.items()) visit(&child - node.items().data(), child);
  const std::vector<Node> items = dictionaryItems(node);
  for (size_t i = 0; i < items.size(); i += 2) visit(partFor(items[i]), items[i + 1]);
}

Nesting nestingOf(Value root, const Metadata& metadata) {
  Flattener<PickleTree> flattener(root);
  if (renumber(flattener.nest, flattener.items, metadata) != metadata.entries().size())
    throw InputError("its dicts and lists do not hold all of its items");
  return {root, std::move(flattener.nest)};
}

void Nested::forEachChild(const std::function<void(Value, const Nested&)>& visit) const {
  const std::vector<Value> pairs = nest.children.empty() ? std::vector<Value>() : dictionaryItems(value);
  for (size_t i = 0; i < nest.children.size(); ++i) {
    const Nest& child = nest.children[i];
    visit(nest.isList() ? Value() : pairs[2 * i],
          {child, nest.isList() ? value[i] : pairs[2 * i + 1], prefix + textOf(child.name) + "."});
  }
}

std::vector<Feature> featuresOf(const Nesting& nesting) {
  std::vector<Feature> features;
  collectFeatures({nesting.nest, nesting.root}, features);
  return features;
}

}  // namespace metatrace::checkpoint
