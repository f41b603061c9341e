#include "plan/nest.h"

#include "metatrace/support/order_by.h"

#include <llvm/ADT/STLExtras.h>

#include <map>

namespace metatrace::checkpoint {
namespace {

struct StateTree {
  using Node = const State*;

  static NodeKind kindOf(Node node) { return static_cast<NodeKind>(node->index()); }
  static uintptr_t identityOf(Node node) { return reinterpret_cast<uintptr_t>(node); }
  template <class Visit>
  static void forEachChild(Node node, const Visit& visit) {
    if (const Dict* dict = std::get_if<Dict>(node))
      for (const auto& [name, child] : *dict) visit(name, &child);
    if (const List* list = std::get_if<List>(node))
      for (const State& child : *list) visit(&child - list->data(), &child);
  }
};

std::vector<FlatItem> flatItems(const State& state, std::function<bool(const std::string&)> isWhole) {
  Flattener<StateTree> flattener(&state, std::move(isWhole));
  std::vector<FlatItem> items;
  items.reserve(flattener.items.size());
  for (auto& item : flattener.items) items.push_back({std::move(item.key), std::move(item.path), item.node});
  return items;
}

struct NestBuilder {
  /// `members` are the items whose paths lead to `nest`, which is `depth` deep.
  void fill(Nest& nest, const std::vector<size_t>& members, size_t depth) {
    std::map<PathPart, size_t> positions;
    std::vector<std::vector<size_t>> groups;
    for (const size_t member : members) {
      const Path& path = *paths[member];
      if (path.size() == depth && members.size() == 1) return void(nest.item = member);
      if (path.size() == depth || (!nest.children.empty() && path[depth].index() != nest.children[0].name.index()))
        throw InputError("the paths of its items contradict each other at " + textOf(nest.name));
      const auto [known, isNew] = positions.try_emplace(path[depth], groups.size());
      if (isNew) {
        groups.emplace_back();
        nest.children.push_back({path[depth]});
      }
      groups[known->second].push_back(member);
    }
    for (size_t i = 0; i < groups.size(); ++i) fill(nest.children[i], groups[i], depth + 1);
    if (nest.isList()) spreadOut(nest);
  }

  void spreadOut(Nest& list) {
    llvm::sort(list.children, orderBy(&Nest::name));
    std::vector<Nest> all;
    for (Nest& child : list.children) {
      const int64_t position = std::get<int64_t>(child.name);
      if (position < 0 || (gapsLeft -= position - std::ssize(all)) < 0)
        throw InputError(fmt::format("a path has the position {} in a list that is nearly empty", position));
      while (std::ssize(all) < position) all.push_back({std::ssize(all)});
      all.push_back(std::move(child));
    }
    list.children = std::move(all);
  }

  std::span<const Path* const> paths;
  int64_t gapsLeft = 1'000'000;
};

State stateOf(const Nest& nest, std::span<const Entry* const> entries) {
  if (nest.item != Nest::kNoItem) {
    const std::optional<TensorInfo>& info = entries[nest.item]->tensor;
    return info ? State(Tensor{*info, {{Box::whole(info->sizes)}}}) : State(Bytes());
  }
  if (nest.children.empty()) return Bytes::of({});
  Dict dict;
  List list;
  for (const Nest& child : nest.children) {
    if (nest.isList())
      list.push_back(stateOf(child, entries));
    else
      dict.emplace_back(textOf(child.name), stateOf(child, entries));
  }
  return nest.isList() ? State(std::move(list)) : State(std::move(dict));
}

}  // namespace

std::string textOf(const PathPart& part) {
  const std::string* name = std::get_if<std::string>(&part);
  return name ? *name : std::to_string(std::get<int64_t>(part));
}

std::vector<FlatItem> flatten(const State& state) { return flatItems(state, nullptr); }

std::vector<FlatItem> flattenAsSaved(const State& state, const Metadata& metadata) {
  return flatItems(state, [&](const std::string& key) {
    const Entry* entry = metadata.find(key);
    return entry && !entry->tensor;
  });
}

Nest nestOf(std::span<const Path* const> paths) {
  std::vector<size_t> all(paths.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = i;
  Nest nest{"the top"};
  NestBuilder{paths}.fill(nest, all, 0);
  return nest;
}

State emptyState(const Metadata& metadata, std::span<const std::string> patterns) {
  std::vector<const Entry*> entries;
  std::vector<const Path*> paths;
  for (const Entry& entry : metadata.entries()) {
    if (!patterns.empty() && !matchesAny(patterns, entry.key)) continue;
    entries.push_back(&entry);
    paths.push_back(&entry.path);
  }
  return entries.empty() ? State(Dict()) : stateOf(nestOf(paths), entries);
}

}  // namespace metatrace::checkpoint
