#include "read/locate.h"

#include "file_names.h"
#include "rank_saves.h"

#include <fmt/core.h>
#include <fnmatch.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <filesystem>
#include <map>

namespace metatrace::checkpoint {
namespace {

using Names = std::vector<std::string>;

Names endingIn(const Names& names, std::initializer_list<std::string_view> endings) {
  Names found;
  llvm::copy_if(names, std::back_inserter(found), [&](llvm::StringRef name) {
    return llvm::any_of(endings, [&](std::string_view ending) { return name.lower().ends_with(ending); });
  });
  return found;
}

Names onlyOne(Names names) {
  if (names.size() > 1) failOnSeveral(names);
  return names;
}

/// The first shard that is missing from each set of the form `model-00001-of-00003`.
Names missingShards(const Names& names) {
  std::map<std::string, std::pair<ShardName, std::vector<int64_t>>> sets;
  for (const std::string& name : names) {
    std::optional<ShardName> shard = ShardName::parse(name);
    if (!shard || name.starts_with("shard-")) continue;  // A rank writes only the files in which it has slices.
    const int64_t number = std::exchange(shard->number, 1);
    sets.try_emplace(shard->text(), *shard, std::vector<int64_t>()).first->second.second.push_back(number);
  }
  Names missing;
  for (auto& [key, set] : sets) {
    auto& [shard, numbers] = set;
    if (std::ssize(numbers) >= shard.count) continue;
    llvm::sort(numbers);
    for (const int64_t number : numbers) shard.number += number == shard.number ? 1 : 0;
    missing.push_back(shard.text());
  }
  return missing;
}

/// Among `torch.save` files with no index: the only one, the shards of one, or a file from each rank.
void chooseArchives(const Names& archives, Location& location) {
  for (const std::string& name : archives) location.families[familyOf(name)].push_back(name);
  std::erase_if(location.families, [&](const auto& family) {
    return archives.size() > 1 && family.second.size() == 1 &&
           !llvm::StringRef(family.first).contains_insensitive("rank");
  });
  auto isShards = [](const auto& family) { return ShardName::parse(family.second[0]).has_value(); };
  const bool hasShards = llvm::count_if(location.families, isShards) == 1;
  location.names = hasShards ? llvm::find_if(location.families, isShards)->second : archives;
  location.missing = hasShards ? missingShards(location.names) : Names();
  location.isOneCheckpoint = hasShards || archives.size() == 1;
}

/// The metadata of every rank that saved on its own, or of one.
void chooseRanks(const RankSaves& saves, std::optional<int64_t> rank, Location& location) {
  std::map<int64_t, std::string> files = saves.metadataFiles();
  location.isEveryRanksMetadata = !rank;
  if (rank) {
    for (const int64_t peer : saves.peersOf(*rank)) location.peers.push_back(files[peer]);
    files = {{*rank, files.contains(*rank) ? files[*rank] : rankMetadataName(*rank)}};
  }
  llvm::append_range(location.names, llvm::make_second_range(files));

  location.laterSaves = saves.laterSaves();
  location.signOfMiscount = saves.signOfMiscount();
  if (const Names unfinished = saves.unfinished(); !unfinished.empty() && location.signOfMiscount.empty())
    location.warnings.push_back(fmt::format("{}{} is from another save, which not all ranks have finished; the last "
                                            "one that they did finish is read",
                                            location.folder, unfinished[0]));
}

/// The order is that of Hugging Face's loader, after a distributed checkpoint.
void chooseIn(const Names& names, std::optional<int64_t> rank, Location& location) {
  auto take = [&](Names found) { return !(location.names = std::move(found)).empty(); };
  auto takeNamed = [&](const std::string& name) { return llvm::is_contained(names, name) && take({name}); };
  auto takeWhole = [&](const std::string& name) {
    if (llvm::is_contained(names, name) && llvm::is_contained(names, name + ".index.json"))
      location.warnings.push_back(
          fmt::format("{0}{1} is read, and {1}.index.json beside it is not", location.folder, name));
    return takeNamed(name) || takeNamed(name + ".index.json");
  };
  if (takeNamed(kMetadataName)) return;

  if (llvm::any_of(names, parseRankMetadataName)) return chooseRanks(RankSaves(location.folder, names), rank, location);
  if (takeWhole("model.safetensors") || take(onlyOne(endingIn(names, {".safetensors.index.json"})))) return;
  if (take(endingIn(names, {".safetensors"}))) {
    location.missing = missingShards(location.names);
    return;
  }
  if (takeWhole("pytorch_model.bin") || take(onlyOne(endingIn(names, {".index.json"})))) return;
  if (!endingIn(names, {".distcp"}).empty())
    throw InputError(
        "it has .distcp files but no .metadata, so the save never finished, or hidden files were not copied");
  const Names archives = endingIn(names, {".pt", ".pth", ".bin", ".ckpt", ".pt.tar", ".pth.tar"});
  if (archives.empty())
    throw InputError("it is a folder with no checkpoint: there is no .metadata, index, .safetensors or .pt file");
  chooseArchives(archives, location);
}

}  // namespace

std::string familyOf(std::string_view file) {
  llvm::StringRef name = file;
  std::string family;
  while (!name.empty()) {
    const llvm::StringRef word = name.take_until(llvm::isDigit);
    const llvm::StringRef number = name.substr(word.size()).take_while(llvm::isDigit);
    const std::string label = word.rtrim("_-=.").lower();
    const bool countsSteps = label.ends_with("step") || label.ends_with("steps") || label.ends_with("epoch") ||
                             label.ends_with("iter") || label.ends_with("iteration");
    family += word.str() + (countsSteps || number.empty() ? number.str() : "*");
    name = name.substr(word.size() + number.size());
  }
  return family;
}

void failOnSeveral(const Names& names) {
  throw InputError(
      fmt::format("it holds several checkpoints, such as {} and {}, so name one of them", names[0], names[1]));
}

Names choiceAmong(const Names& names, const std::string& folder) {
  Location location{folder, {}};
  try {
    chooseIn(names, std::nullopt, location);
  } catch (const InputError&) {
    return {};
  }
  return location.names;
}

std::string usualChoice(const Names& names) {
  const Names chosen =
      choiceAmong(endingIn(names, {kMetadataName, ".safetensors", ".index.json", "pytorch_model.bin"}));
  return chosen.empty() ? "" : chosen[0];
}

Location locate(const std::string& path, std::optional<int64_t> rank) {
  if (std::error_code error; !std::filesystem::is_directory(path, error)) {
    const size_t start = path.rfind('/') + 1;
    Location location{path.substr(0, start), {path.substr(start)}};
    location.wasSearched = path.find('*', start) != std::string::npos && !std::filesystem::exists(path, error);
    if (!location.wasSearched) return location;
    location.names = namesIn(location.folder);
    llvm::erase_if(location.names,
                   [&](const std::string& name) { return ::fnmatch(path.c_str() + start, name.c_str(), 0) != 0; });
    if (location.names.empty()) throw InputError("no file matches it");
    location.families[path.substr(start)] = location.names;
    location.isOneCheckpoint = location.names.size() == 1;
    return location;
  }
  Location location{path.ends_with('/') ? path : path + "/", {}};
  chooseIn(namesIn(path), rank, location);
  return location;
}

}  // namespace metatrace::checkpoint
