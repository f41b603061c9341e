// The safetensors files that ranks write with HuggingFaceStorageWriter: `shard-00003-model-00001-of-00002.safetensors`
// is the third rank's part of the first file. They give each slice's offsets, but not the sizes of the whole.

#include "file_names.h"
#include "metatrace/tensor/format.h"
#include "read/opener.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::checkpoint {
namespace {

/// Counted from 0.
std::optional<int64_t> rankOfSlices(llvm::StringRef name) {
  uint32_t number = 0;
  if (!name.consume_front("shard-") || name.consumeInteger(10, number) || number == 0) return std::nullopt;
  return number - 1;
}

/// Ranks that have slices of one tensor have slices of the same files. Returns the name of one that is not there.
std::string missingSlices(const std::vector<std::string>& files,
                          const std::map<size_t, std::vector<uint32_t>>& filesOfSlices) {
  std::vector<ShardName> names;
  std::map<std::string, std::set<int64_t>> numbersOfRank;
  std::set<int64_t> numbers;
  for (const std::string& file : files) {
    const std::optional<ShardName> name = ShardName::parse(file);
    if (!name) return "";
    names.push_back(*name);
    numbersOfRank[name->stem].insert(name->number);
    numbers.insert(name->number);
  }
  ShardName absent = names[0];
  for (absent.number = 1; numbers.contains(absent.number);) ++absent.number;
  if (absent.number <= absent.count) return absent.text();
  for (const auto& [entry, holders] : filesOfSlices) {
    numbers.clear();
    for (const uint32_t file : holders) numbers.merge(std::set(numbersOfRank[names[file].stem]));
    for (const uint32_t file : holders)
      for (const int64_t number : numbers)
        if (!numbersOfRank[names[file].stem].contains(number))
          return ShardName{names[file].stem, number, names[file].count, names[file].extension}.text();
  }
  return "";
}

}  // namespace

/// The sizes of the whole are the furthest ends of the slices.
void Opener::addSlice(const SafetensorsFile::Tensor& tensor, const Ints& offsets, const Place& place) {
  const StoredTensor& stored = tensor.stored;
  const size_t rank = stored.sizes.size();
  const Entry* known = metadata_.find(tensor.name);
  if (!known || !filesOfSlices_.contains(metadata_.indexOf(*known)))
    add({tensor.name,
         {},
         TensorInfo{.dtype = stored.dtype, .sizes = Ints(rank, 0), .unknownDType = stored.unknownDType}},
        {});
  Entry& entry = *metadata_.find(tensor.name);
  filesOfSlices_[metadata_.indexOf(entry)].push_back(place.file);
  TensorInfo info = entry.tensor.value_or(TensorInfo());
  const Chunk chunk{{offsets, stored.sizes}, place};
  if (info.dtype != stored.dtype || info.sizes.size() != rank || !liesIn(chunk.box, Ints(rank, INT64_MAX)))
    throw InputError(fmt::format("its slice {}{} at {} does not fit the others", stored.dtype, stored.sizes, offsets));
  for (size_t dim = 0; dim < rank; ++dim)
    if (stored.sizes[dim] > 0) info.sizes[dim] = std::max(info.sizes[dim], offsets[dim] + stored.sizes[dim]);
  contiguousBytes(info.sizes, info.dtype);
  entry.tensor = info;
  if (addChunk(entry, chunk, {rankOfSlices(metadata_.files[place.file]).value_or(place.file), place, stored}))
    contents_.held[metadata_.indexOf(entry)].chunks.push_back(stored);
}

void Opener::countSlices() {
  const Names& files = contents_.openedFiles;
  const bool areNamed = llvm::all_of(files, [](const std::string& name) { return rankOfSlices(name).has_value(); });
  // One process writes whole tensors in the same form, under the usual names of a model's files.
  if (llvm::all_of(files, [](const std::string& name) { return name.starts_with("model") && !rankInName(name); }) &&
      llvm::all_of(filesOfSlices_, [](const auto& slices) { return slices.second.size() == 1; }))
    return;
  std::set<int64_t> present;
  for (const std::string& name : files) present.insert(areNamed ? rankOfSlices(name).value_or(0) : std::ssize(present));
  countRanks(present, std::nullopt);
  if (!areNamed || !contents_.damage.empty()) return;
  if (const std::string name = missingSlices(metadata_.files, filesOfSlices_); !name.empty())
    contents_.ranks.missing.push_back(contents_.folder + name +
                                      ": it is missing, though the names of the other files count it");
}

}  // namespace metatrace::checkpoint
