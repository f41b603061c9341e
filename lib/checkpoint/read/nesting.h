#pragma once

// The pickled dicts and lists around a checkpoint's items, which hold what the flat keys do not: the types of keys,
// empty containers, classes and order.

#include "plan/nest.h"

namespace metatrace::checkpoint {

/// A pickle's values, for Flattener.
struct PickleTree {
  using Node = pickle::Value;

  static NodeKind kindOf(Node node);
  static uintptr_t identityOf(Node node) { return node.identity(); }
  static void forEachChild(Node node, const std::function<void(const PathPart&, Node)>& visit);
  /// The part that a dict's key adds to a flat key.
  static std::string partFor(Node key);
};

struct Nesting {
  pickle::Value root;
  /// Its items are positions of entries.
  Nest nest;
};

/// Finds each entry under `root` by its key. Throws InputError if one is not there.
Nesting nestingOf(pickle::Value root, const Metadata& metadata);

/// A container or an item, on a walk down a Nesting.
struct Nested {
  const Nest& nest;
  pickle::Value value;
  /// Its key and a dot. The root's is empty.
  std::string prefix = {};

  std::string key() const { return prefix.substr(0, prefix.size() - 1); }
  /// `name` is the dict's key, or None in a list.
  void forEachChild(const std::function<void(pickle::Value name, const Nested& child)>& visit) const;
};

/// Something that the nesting says and the flat keys do not.
struct Feature {
  enum Kind : uint8_t { Container, EmptyDict, KeyOfAnotherType };

  Kind kind;
  std::string key;
  /// "a list", or "the key 0".
  std::string text;
  /// The first item at or under the key, if there is one.
  size_t item;

  /// Keys joined by dots are the usual way to spell containers. Nothing spells the others.
  bool isLostWhenFlat() const { return kind != Container; }
};

std::vector<Feature> featuresOf(const Nesting& nesting);

}  // namespace metatrace::checkpoint
