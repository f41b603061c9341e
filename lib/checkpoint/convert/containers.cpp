#include "convert/containers.h"

#include <llvm/ADT/StringMap.h>

namespace metatrace::checkpoint {
namespace {

using pickle::Kind;
using pickle::Value;
/// Keys and values in turn.
using Items = std::vector<Value>;

Value placeholderFor(Value tensor, pickle::Arena& arena) {
  return arena.call("torch._utils", "_rebuild_tensor_v2", {{}, {}, {}, {}, Value::ofBool(requiresGradInside(tensor))});
}

llvm::StringMap<Value> byName(const Items& items) {
  llvm::StringMap<Value> values;
  for (size_t i = 0; i < items.size(); i += 2) values[PickleTree::partFor(items[i])] = items[i + 1];
  return values;
}

/// A dict of the class of `original`, with other items. Classes such as EasyDict and ModelOutput hold each item a
/// second time, as an attribute or an argument, and those follow.
Value dictLike(Value original, const Items& items, pickle::Arena& arena) {
  if (!isDictionary(original)) return arena.container(Kind::Dict, items);
  if (!original.isObject()) return arena.withItems(original, items);
  const llvm::StringMap<Value> before = byName(dictionaryItems(original));
  const llvm::StringMap<Value> after = byName(items);
  Items arguments(original.arguments().items().begin(), original.arguments().items().end());
  for (Value& argument : arguments)
    for (const auto& item : before)
      if (!argument.items().empty() && item.second.identity() == argument.identity())
        argument = after.lookup(item.first());
  Value state = original.state();
  if (state.is(Kind::Dict)) {
    Items attributes;
    for (size_t i = 0; i < state.items().size(); i += 2) {
      const auto item = before.find(state[i].text());
      const bool isItem = item != before.end() && item->second.identity() == state[i + 1].identity();
      if (!isItem || after.count(item->first()) > 0)
        attributes.insert(attributes.end(), {state[i], isItem ? after.lookup(item->first()) : state[i + 1]});
    }
    state = arena.container(Kind::Dict, attributes);
  }
  const Value copy = arena.withItems(
      arena.object(original.kind(), original.callee(), arena.container(Kind::Tuple, arguments), state), items);
  if (state.identity() == original.identity()) arena.setState(copy, copy);  // From `self.__dict__ = self`.
  return copy;
}

/// Copies the source's containers.
class Pruner {
public:
  Pruner(const ConversionJob& job, pickle::Arena& arena, const ItemMaker& makeItem)
      : options_(job.options), arena_(arena), makeItem_(makeItem) {
    for (const Output& output : job.outputs) chosen_[job.source.metadata().indexOf(*output.source)] = &output;
  }

  Value run(const Nested& root) {
    if (options_.stripPrefix.empty()) return pruned(root).value_or(dictLike({}, {}, arena_));
    Items hoisted;
    Value innermost = root.value;
    const Items others = hoist(root, wholeParts(options_.stripPrefix), hoisted, innermost);
    hoisted.insert(hoisted.end(), others.begin(), others.end());
    return dictLike(others.empty() ? innermost : root.value, hoisted, arena_);
  }

private:
  std::optional<Value> pruned(const Nested& source) {
    const size_t item = source.nest.item;
    if (item != Nest::kNoItem)
      return chosen_.contains(item) ? std::optional(makeItem_(*chosen_[item], source.value)) : std::nullopt;
    if (source.nest.children.empty())
      return isChosen(options_, source.key()) ? std::optional(source.value) : std::nullopt;
    const bool isList = source.nest.isList();
    Items items;
    bool keepsAny = false;
    source.forEachChild([&](Value name, const Nested& child) {
      const std::optional<Value> kept = pruned(child);
      keepsAny |= kept.has_value();
      if (kept && !isList) items.push_back(name);
      if (kept || isList) items.push_back(kept.value_or(Value()));
    });
    if (!keepsAny) return std::nullopt;
    return isList ? arena_.withItems(source.value, items) : dictLike(source.value, items, arena_);
  }

  /// Moves what lies under the prefix to `hoisted`, and returns the rest. `innermost` becomes the container that it was
  /// in.
  Items hoist(const Nested& parent, const std::string& prefix, Items& hoisted, Value& innermost) {
    Items others;
    parent.forEachChild([&](Value name, const Nested& child) {
      if (parent.nest.isList()) name = arena_.integer(std::get<int64_t>(child.nest.name));
      if (prefix.starts_with(child.prefix) && !child.nest.children.empty()) {
        if (const Items rest = hoist(child, prefix, hoisted, innermost); !rest.empty())
          others.insert(others.end(), {name, dictLike(child.value, rest, arena_)});
        return;
      }
      const std::optional<Value> kept = pruned(child);
      if (!kept) return;
      if (!child.prefix.starts_with(prefix) || child.prefix == prefix)
        return void(others.insert(others.end(), {name, *kept}));
      if (parent.prefix != prefix)
        name = arena_.string(textOf(child.nest.name).substr(prefix.size() - parent.prefix.size()));
      hoisted.insert(hoisted.end(), {name, *kept});
      innermost = parent.value;
    });
    return others;
  }

  const ConversionOptions& options_;
  pickle::Arena& arena_;
  const ItemMaker& makeItem_;
  std::map<size_t, const Output*> chosen_;
};

/// PyTorch's distributed checkpoints turn the keys of an optimizer's `state` into strings, which the optimizer would
/// silently ignore. Its `param_groups` still list them as the numbers that they were.
void restoreParameterNumbers(Items& optimizer, pickle::Arena& arena) {
  const llvm::StringMap<Value> parts = byName(optimizer);
  llvm::StringMap<Value> numbers;
  for (const Value group : parts.lookup("param_groups").items())
    for (const Value parameter : group.field("params").items())
      if (parameter.is(Kind::Int)) numbers[describe(parameter)] = parameter;
  for (size_t i = 0; i < optimizer.size() && !numbers.empty(); i += 2) {
    if (optimizer[i].text() != "state" || !optimizer[i + 1].is(Kind::Dict)) continue;
    Items state = dictionaryItems(optimizer[i + 1]);
    for (size_t key = 0; key < state.size(); key += 2)
      if (const auto number = numbers.find(state[key].text()); number != numbers.end()) state[key] = number->second;
    optimizer[i + 1] = arena.container(Kind::Dict, state);
  }
}

/// The same for the epochs at which MultiStepLR decays.
void restoreMilestones(Items& scheduler, pickle::Arena& arena) {
  for (size_t i = 0; i < scheduler.size(); i += 2) {
    if (scheduler[i].text() != "milestones" || !scheduler[i + 1].is(Kind::Dict) ||
        byName(scheduler).count("last_epoch") == 0)
      continue;
    Items counts = dictionaryItems(scheduler[i + 1]);
    for (size_t key = 0; key < counts.size(); key += 2)
      if (int64_t epoch = 0; !llvm::StringRef(counts[key].text()).getAsInteger(10, epoch))
        counts[key] = arena.integer(epoch);
    scheduler[i + 1] = arena.call("collections", "Counter", {arena.container(Kind::Dict, counts)});
  }
}

/// For a source that records only its items' paths.
Value builtFromPaths(const Nest& nest, const ConversionJob& job, pickle::Arena& arena, const ItemMaker& makeItem) {
  if (nest.item != Nest::kNoItem) return makeItem(job.outputs[nest.item], {});
  Items items;
  for (const Nest& child : nest.children) {
    if (!nest.isList()) items.push_back(arena.string(textOf(child.name)));
    items.push_back(builtFromPaths(child, job, arena, makeItem));
  }
  if (!nest.isList()) {
    restoreParameterNumbers(items, arena);
    restoreMilestones(items, arena);
  }
  return items.empty() ? Value() : arena.container(nest.isList() ? Kind::List : Kind::Dict, items);
}

}  // namespace

Value nestedOutputs(const ConversionJob& job, pickle::Arena& arena, const ItemMaker& makeItem) {
  if (const std::optional<Nesting>& nesting = job.source.contents().nesting)
    return Pruner(job, arena, makeItem).run({nesting->nest, nesting->root});
  if (job.outputs.empty()) return arena.container(Kind::Dict, {});
  std::vector<const Path*> paths;
  paths.reserve(job.outputs.size());
  for (const Output& output : job.outputs) paths.push_back(&output.entry.path);
  return builtFromPaths(nestOf(paths), job, arena, makeItem);
}

Value nestingWithoutItems(const ConversionJob& job, pickle::Arena& arena) {
  return nestedOutputs(job, arena, [&](const Output& output, Value original) {
    const Value bare = placeholderFor(original, arena);
    const Value wrapped = output.entry.tensor ? withWrappersOf(original, bare, arena) : bare;
    return holdsStorage(wrapped) ? bare : wrapped;
  });
}

bool hasTensorAttributes(const Contents& contents, const Entry& entry) {
  const Held* held = contents.heldOf(entry);
  if (!held || !held->saved || held->value.callee()[1].text().starts_with("_rebuild_tensor")) return false;
  pickle::Arena arena;
  return holdsStorage(withWrappersOf(held->value, placeholderFor(held->value, arena), arena));
}

}  // namespace metatrace::checkpoint
