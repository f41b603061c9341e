#pragma once

// From files of any format to one list of entries. Each way in which ranks write files of their own has a source file.

#include "plan/boxes.h"
#include "read/contents.h"
#include "read/locate.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>

namespace metatrace::checkpoint {

class Opener {
public:
  Opener(Contents& contents, bool toleratesDamage)
      : contents_(contents), metadata_(contents.metadata), toleratesDamage_(toleratesDamage) {}

  void open(const Location& location);

private:
  using Names = std::vector<std::string>;

  // open.cpp
  /// Names the file in errors, and only notes them if damage is tolerated.
  void attempt(const std::string& name, const std::function<void()>& work);
  void openSingle(const std::string& name);
  void addShard(const std::string& name);
  void addShards(const WeightMap& weights);
  bool belongsTo(const std::string& key, const std::string& file);
  uint32_t addName(const std::string& name, Format format);
  void add(Entry entry, Held held);
  Nest addTorch(const Source& source, const std::string& name);
  void addSafetensors(const Source& source, const std::string& name);

  // ranks.cpp
  /// The entry with the key of `offered`, which is added without chunks if it is new.
  Entry& entryLike(const Entry& offered);
  /// Returns false if an earlier rank has the chunk, which then gains a replica.
  bool addChunk(Entry& entry, const Chunk& chunk, const Replica& replica);
  /// `recorded` is the number of ranks that the files state.
  void countRanks(const std::set<int64_t>& present, std::optional<int64_t> recorded);
  /// For files of whole tensors, if their names have ranks in them, as the stages of a pipeline may.
  void countNamedRanks();

  // rank_metadata.cpp
  void addRankMetadata(const Names& names);
  void checkInStep(const Location& location);
  void checkPeers(const Location& location);

  // rank_slices.cpp
  void addSlice(const SafetensorsFile::Tensor& tensor, const Ints& offsets, const Place& place);
  void countSlices();

  // rank_archives.cpp
  /// The family of files that holds DTensors. Empty if there is none.
  Names chooseRankArchives(const Location& location);
  void addRankArchives(const Names& names);
  void addRankItems(const TorchArchive& archive, int64_t rank, const Place& place);

  Contents& contents_;
  Metadata& metadata_;
  bool toleratesDamage_;
  llvm::StringMap<std::string> fileOfKey_;
  /// The names in the shard that was read last.
  llvm::StringSet<> seen_;
  /// By entry and offsets.
  std::map<size_t, std::map<Ints, std::vector<Replica>, IntsOrder>> copies_;
  /// For each entry that is made of slices, the files that hold them.
  std::map<size_t, std::vector<uint32_t>> filesOfSlices_;
};

/// Where `saved` is absent, the item is no tensor.
Entry entryFor(std::string key, Path path, const std::optional<SavedTensor>& saved);

}  // namespace metatrace::checkpoint
