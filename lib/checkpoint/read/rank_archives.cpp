// One `torch.save` file from each rank, whose DTensors say which part of the whole they hold.

#include "file_names.h"
#include "read/dtensor.h"
#include "read/opener.h"
#include "subject.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>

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

struct NumberInName {
  uint64_t value = 0;
  /// The last word before it is one for a place in the job, as in `pp1` or `mp_rank_00_001`.
  bool isPlace = false;
};

std::vector<NumberInName> numbersIn(llvm::StringRef name) {
  constexpr llvm::StringRef kPlaces[] = {"rank", "node", "host", "gpu", "stage", "shard", "replica", "part",
                                         "dp",   "tp",   "pp",   "mp",  "ep",    "cp",    "sp"};
  std::vector<NumberInName> numbers;
  bool isPlace = true;
  while (name.find_if(llvm::isDigit) != llvm::StringRef::npos) {
    if (const std::string label = name.take_until(llvm::isDigit).rtrim("_-=.").lower(); !label.empty())
      isPlace = llvm::any_of(kPlaces, [&](llvm::StringRef place) { return label.ends_with(place); });
    name = name.drop_until(llvm::isDigit);
    name.take_while(llvm::isDigit).getAsInteger(10, numbers.emplace_back(NumberInName{0, isPlace}).value);
    name = name.drop_while(llvm::isDigit);
  }
  return numbers;
}

/// Whether the names of two ranks' files differ in a number that is no rank's, and so is likely a step.
bool differInStep(const std::string& first, const std::string& second, uint64_t distance, uint64_t ranks) {
  const std::vector<NumberInName> a = numbersIn(first);
  const std::vector<NumberInName> b = numbersIn(second);
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    const bool isRank = a[i].isPlace || (b[i].value - a[i].value == distance && !rankInName(first));
    if (a[i].value != b[i].value && (!isRank || std::max(a[i].value, b[i].value) > ranks)) return true;
  }
  return false;
}

/// Empty if it holds no DTensor.
std::optional<MeshMembership> membershipIn(const TorchArchive& archive) {
  std::optional<MeshMembership> found;
  llvm::DenseSet<uintptr_t> meshes;
  forEachCompound(archive.root(), [&](Value value) {
    if (!isDTensor(value) || !meshes.insert(meshOf(value).identity()).second) return;
    const MeshMembership own = membershipOf(meshOf(value));
    const MeshMembership before = found.value_or(own);
    found = {before.rank ? before.rank : own.rank, std::max(before.ranks, own.ranks),
             std::max(before.spanned, own.spanned)};
  });
  return found;
}

}  // namespace

Opener::Names Opener::chooseRankArchives(const Location& location) {
  auto holdsDTensors = [&](const std::string& name) {
    try {
      return membershipIn(TorchArchive(contents_.pool.open(contents_.folder + name))).has_value();
    } catch (const InputError&) {
      return false;  // Whichever way it is opened next says what is wrong.
    }
  };
  Names patterns;
  // The first or the last may be damaged.
  for (const auto& [pattern, names] : location.families)
    if (holdsDTensors(names[0]) || (names.size() > 1 && holdsDTensors(names.back()))) patterns.push_back(pattern);
  if (patterns.empty()) return {};
  const auto others = std::stable_partition(patterns.begin(), patterns.end(),
                                            [](const std::string& pattern) { return pattern.starts_with("model"); });
  if (patterns.size() > 1 && others != patterns.begin() + 1)
    aboutFile(location.folder, [&] { failOnSeveral(patterns); });
  const Names& chosen = location.families.at(patterns[0]);
  if (patterns.size() > 1)
    contents_.warnings.push_back(
        fmt::format("{0}{1} is read, and the other files beside it are not; '{0}{2}' names another set",
                    location.folder, patterns[0], patterns[1]));
  else if (const auto other = llvm::find_if(
               location.names, [&](const std::string& name) { return !std::ranges::binary_search(chosen, name); });
           other != location.names.end())
    contents_.warnings.push_back(
        fmt::format("{}{} is read, and {} beside it is not", location.folder, patterns[0], *other));
  return chosen;
}

void Opener::addRankArchives(const Names& names) {
  struct RankFile {
    std::string name;
    const TorchArchive* archive;
    uint32_t file;
  };
  std::map<int64_t, RankFile> files;
  int64_t ranks = 0;
  int64_t stated = 0;
  for (const std::string& name : names)
    attempt(name, [&] {
      const TorchArchive& archive = contents_.archives.emplace_back(contents_.pool.open(contents_.folder + name));
      const uint32_t file = addName(name, Format::Torch);
      const MeshMembership found = membershipIn(archive).value_or(MeshMembership());
      const std::optional<int64_t> rank = found.rank ? found.rank : rankInName(name);
      if (!rank || *rank < 0 || *rank >= INT32_MAX) throw InputError("nothing in it says which rank saved it");
      if (const auto [other, isNew] = files.try_emplace(*rank, RankFile{name, &archive, file}); !isNew)
        throw InputError(
            fmt::format("rank {} saved both it and {}, so they are from different saves", *rank, other->second.name));
      stated = std::max({stated, found.spanned, rankCountInName(name).value_or(0)});
      ranks = std::max({ranks, stated, found.ranks, *rank + 1});
    });

  std::set<int64_t> present;
  std::optional<Value> root;
  for (const auto& [rank, file] : files)
    attempt(file.name, [&, rank = rank, &file = file] {
      present.insert(rank);
      if (const std::string& first = files.begin()->second.name;
          differInStep(first, file.name, rank - files.begin()->first, ranks))
        throw InputError(fmt::format(
            "its name and {} differ in more than the rank, so they seem to be from different saves", first));
      addRankItems(*file.archive, rank, {file.file});
      root = root ? mergedNesting(*root, file.archive->root(), contents_.arena) : file.archive->root();
    });
  if (root && contents_.damage.empty()) attempt("", [&] { contents_.nesting = nestingOf(*root, metadata_); });
  // Meshes that leave some ranks out, as those of a pipeline's stages may, give only the least that there were.
  const std::optional<int64_t> told = contents_.options.sourceRanks;
  const bool isCounted = told || stated == ranks || std::ssize(present) < ranks;
  countRanks(present, isCounted ? std::optional(std::max(ranks, told.value_or(0))) : std::nullopt);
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
      if (holdsPartOfDTensor(item.node)) contents_.ranks.unjoined.insert(metadata_.indexOf(entry));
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
