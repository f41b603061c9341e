// One `torch.save` file from each rank, whose DTensors say which part of the whole they hold.

#include "read/dtensor.h"
#include "read/opener.h"
#include "subject.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/Support/Regex.h>

namespace metatrace::checkpoint {
namespace {

using pickle::Kind;
using pickle::Value;

/// The dicts and lists of both. Stages of a pipeline have different keys.
Value mergedNesting(Value first, Value second, pickle::Arena& arena) {
  const NodeKind kind = PickleTree::kindOf(first);
  if (kind != PickleTree::kindOf(second) || (kind != NodeKind::Dict && kind != NodeKind::List)) return first;
  if (kind == NodeKind::List) {
    std::vector<Value> items(first.items().begin(), first.items().end());
    items.resize(std::max(items.size(), second.items().size()));
    bool isChanged = items.size() > first.items().size();
    for (size_t i = 0; i < second.items().size(); ++i) {
      // A list inside a list may be an item, and may then hold itself.
      items[i] = i >= first.items().size() ? second[i]
                 : isDictionary(first[i])  ? mergedNesting(first[i], second[i], arena)
                                           : first[i];
      isChanged |= items[i].identity() != first[i].identity();
    }
    return isChanged ? arena.withItems(first, items) : first;
  }
  std::vector<Value> items = dictionaryItems(first);
  llvm::StringMap<size_t> positions;
  for (size_t i = 0; i < items.size(); i += 2) positions[PickleTree::partFor(items[i])] = i + 1;
  bool isChanged = false;
  const std::vector<Value> others = dictionaryItems(second);
  for (size_t i = 0; i < others.size(); i += 2) {
    if (const size_t position = positions.lookup(PickleTree::partFor(others[i]))) {
      const Value merged = mergedNesting(items[position], others[i + 1], arena);
      isChanged |= std::exchange(items[position], merged).identity() != merged.identity();
    } else {
      items.insert(items.end(), {others[i], others[i + 1]});
      isChanged = true;
    }
  }
  return isChanged ? arena.withItems(first, items) : first;
}

/// The number that follows `label` in a file's name.
std::optional<int64_t> numberAfter(const char* label, const std::string& name) {
  llvm::SmallVector<llvm::StringRef> groups;
  int64_t number = 0;
  if (!llvm::Regex(fmt::format("{}[-_]?([0-9]+)", label), llvm::Regex::IgnoreCase).match(name, &groups) ||
      groups.back().getAsInteger(10, number))
    return std::nullopt;
  return number;
}

/// Empty if it holds no DTensor.
std::optional<MeshMembership> membershipIn(const TorchArchive& archive) {
  std::optional<MeshMembership> found;
  llvm::DenseSet<uintptr_t> meshes;
  for (const auto& item : Flattener<PickleTree>(archive.root()).items) {
    if (!isDTensor(item.node) || !meshes.insert(meshOf(item.node).identity()).second) continue;
    const MeshMembership own = about(item.key, [&] { return membershipOf(meshOf(item.node)); });
    found = {found && found->rank ? found->rank : own.rank, std::max(found ? found->ranks : 0, own.ranks)};
  }
  return found;
}

}  // namespace

bool Opener::addRankArchives(const Names& names) {
  struct RankFile {
    std::string name;
    const TorchArchive* archive;
    uint32_t file;
  };
  auto holdsDTensors = [&](const std::string& name) {
    try {
      return membershipIn(TorchArchive(contents_.pool.open(contents_.folder + name))).has_value();
    } catch (const InputError&) {
      return false;  // Whichever way it is opened next says what is wrong.
    }
  };
  // The first or the last may be damaged.
  if (!holdsDTensors(names[0]) && (names.size() == 1 || !holdsDTensors(names.back()))) return false;

  std::map<int64_t, RankFile> files;
  int64_t ranks = 0;
  for (const std::string& name : names)
    attempt(name, [&] {
      const TorchArchive& archive = contents_.archives.emplace_back(contents_.pool.open(contents_.folder + name));
      const uint32_t file = addName(name, Format::Torch);
      const MeshMembership found = membershipIn(archive).value_or(MeshMembership());
      const std::optional<int64_t> rank = found.rank ? found.rank : numberAfter("rank", name);
      if (!rank || *rank < 0 || *rank >= INT32_MAX) throw InputError("nothing in it says which rank saved it");
      if (const auto [other, isNew] = files.try_emplace(*rank, RankFile{name, &archive, file}); !isNew)
        throw InputError(
            fmt::format("rank {} saved both it and {}, so they are from different saves", *rank, other->second.name));
      ranks = std::max({ranks, found.ranks, *rank + 1, numberAfter("(world_?size|[-_]of)", name).value_or(0)});
    });

  std::set<int64_t> present;
  std::optional<Value> root;
  for (const auto& [rank, file] : files)
    attempt(file.name, [&, rank = rank, &file = file] {
      present.insert(rank);
      addRankItems(*file.archive, rank, {file.file});
      root = root ? mergedNesting(*root, file.archive->root(), contents_.arena) : file.archive->root();
    });
  if (root && contents_.damage.empty()) attempt("", [&] { contents_.nesting = nestingOf(*root, metadata_); });
  contents_.ranks.isSaveRecorded = present.size() == 1;
  // A mesh may leave the last ranks out, so the caller can count more.
  countRanks(present, std::max(ranks, contents_.options.sourceRanks.value_or(0)));
  return true;
}

void Opener::addRankItems(const TorchArchive& archive, int64_t rank, const Place& place) {
  for (auto& item : Flattener<PickleTree>(archive.root()).items) {
    const std::optional<SavedTensor> saved = about(item.key, [&] { return archive.tensor(item.node); });
    Entry& entry = entryLike(entryFor(item.key, std::move(item.path), saved));
    contents_.held.resize(metadata_.entries().size());
    Held& held = contents_.held[metadata_.indexOf(entry)];
    const bool isSpread = saved && isDTensor(item.node);
    if (!entry.chunks.empty() && isSpread == (held.archive != nullptr))
      throw InputError(item.key + ": it is a DTensor on some ranks and not on others");
    if (!isSpread) {
      const StoredTensor stored = saved ? saved->stored : StoredTensor();
      if (!held.archive) held = {{}, &archive, item.node, saved};
      if (addChunk(entry, {Box::whole(stored.sizes), place}, {rank, place, stored, &archive, item.node}))
        held.chunks.push_back(stored);
      continue;
    }
    const LocalPieces local = about(item.key, [&] { return piecesOf(archive, item.node, saved->stored.sizes); });
    if (!local.whyNoData.empty()) held.saved = SavedTensor{.stored = saved->stored, .whyNoData = local.whyNoData};
    for (const auto& [box, stored] : local.pieces)
      if (addChunk(entry, {box, place}, {rank, place, stored})) held.chunks.push_back(stored);
  }
}

}  // namespace metatrace::checkpoint
