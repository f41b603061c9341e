#pragma once

#include "metatrace/checkpoint/reader.h"
#include "metatrace/formats/safetensors.h"
#include "metatrace/formats/torch_save.h"
#include "read/nesting.h"

#include <deque>
#include <set>

namespace metatrace::checkpoint {

/// An entry of a `torch.save` or safetensors file, whose place is known as soon as the file is open.
struct Held {
  /// One for each of the entry's chunks.
  std::vector<StoredTensor> chunks = {};
  /// The rest is for `torch.save` alone. A tensor that is put together from several ranks' files has no archive.
  const TorchArchive* archive = nullptr;
  pickle::Value value = {};
  std::optional<SavedTensor> saved = std::nullopt;
};

/// An item as a pickled value.
struct SavedValue {
  /// Null if a planner stored bytes of its own.
  std::shared_ptr<const TorchArchive> archive;
  pickle::Value value = {};

  /// As we would write it, so that neither a zip's details nor a pickle's protocol count.
  void write(const Sink& sink) const;
  /// Without an archive unless the bytes start as one.
  static SavedValue in(const Source& bytes);
};

/// One rank's copy of a chunk or a value.
struct Replica {
  int64_t rank;
  Place place;
  /// For a tensor whose place is known as soon as the file is open.
  StoredTensor stored = {};
  /// For another item of a `torch.save` file.
  const TorchArchive* archive = nullptr;
  pickle::Value value = {};
};

/// What is known where each rank wrote files of its own.
struct RankFacts {
  /// A sentence for each gap among the ranks.
  std::vector<std::string> missing;
  /// Why the files cannot show that the last rank is there. Empty if they can, or if the caller said how many there
  /// are.
  std::string whyCountUnknown;
  /// Whether the files record which save they are from, and whether that record is the caller's name for it.
  bool isSaveRecorded = true;
  bool isSaveNamed = false;
  /// As `Checkpoint::laterSaves` gives them.
  std::vector<std::string> laterSaves;
  /// Set if only some ranks have begun one of those. A rank may have skipped a save, or just have stopped.
  std::string whyOutOfStep;
  /// By entry, the copies of each chunk that several ranks saved.
  std::map<size_t, std::vector<std::vector<Replica>>> replicas;
  /// The entries, such as tuples, inside which each rank has its own part of a DTensor.
  std::set<size_t> unjoined;
};

/// An open checkpoint. Once it is filled, any thread may use it.
struct Contents {
  Format format = Format::Dcp;
  OpenOptions options;
  /// Empty or with its slash.
  std::string folder;
  /// The files from which it was opened, beside those that the metadata names.
  std::vector<std::string> openedFiles;
  Metadata metadata;
  std::unique_ptr<LoadPlanner> planner;
  std::vector<std::string> warnings;
  /// What was wrong with files that were skipped, if that was allowed.
  std::vector<std::string> damage;

  /// By entry. Empty for a distributed checkpoint.
  std::vector<Held> held;
  std::deque<TorchArchive> archives;
  /// Absent for safetensors and shards, which are flat, and for a distributed checkpoint that PyTorch's planner made.
  std::optional<Nesting> nesting;
  pickle::Arena arena;
  RankFacts ranks;
  FilePool pool;

  /// Null for a distributed checkpoint.
  const Held* heldOf(const Entry& entry) const { return held.empty() ? nullptr : &held[metadata.indexOf(entry)]; }
  std::string whyNoData(const Entry& entry) const;
  /// A sentence for each rank or data file that is missing or short, and each item that was never written.
  std::vector<std::string> missingData() const;
  /// False for the places that `missingData` speaks of.
  bool isPresent(const Place& place) const;
  /// A sentence if the files may be from two saves, by their times or by `RankFacts::whyOutOfStep`.
  std::string whyMaybeMixed() const;
  /// Throws InputError if the times of the chunk's file show that it may be from a later save. It follows the chunk's
  /// CRC, whose failure says more.
  void checkNotOverwritten(const Chunk& chunk) const;

  /// A sentence if ranks saved the item with different contents. It reads all their copies.
  std::string disagreementOn(const Entry& entry) const;
  /// Throws InputError with that sentence, unless the lowest rank's copy was asked for. Reading an item does this
  /// first.
  void checkAgreement(const Entry& entry) const;

  /// Runs `work`, and names the chunk's file and key in its errors.
  void aboutChunk(const Entry& entry, size_t chunk, const std::function<void()>& work) const;
  /// These are called inside `aboutChunk`.
  StoredTensor openChunk(const Entry& entry, size_t chunk) const;
  void finishChunk(const Entry& entry, size_t chunk, const StoredTensor& stored) const;

  /// For a bytes item, a tensor of `torch.save`, or one chunk of a distributed checkpoint. Neither holds its storages
  /// in memory.
  SavedValue openValue(const Entry& entry, size_t chunk = 0) const;
  void streamArchive(const Entry& entry, size_t chunk, const Sink& sink) const;

private:
  Source file(uint32_t index) const;
  Source item(const Place& place) const;
  /// A sentence if the data file may be from a later save.
  std::string whyOverwritten(uint32_t index) const;
  std::string digestOf(const Replica& replica) const;
  StoredTensor tensorInImage(const Entry& entry, const Chunk& chunk) const;

  mutable std::recursive_mutex mutex_;
  mutable std::map<uint32_t, Source> files_;
  mutable std::map<uint32_t, std::map<std::string, SafetensorsFile::Tensor>> images_;
  /// The chunks whose CRC held, so that one which is read in several passes is summed in the first alone.
  mutable std::set<const Chunk*> checked_;
  mutable std::set<const Entry*> agreed_;
  mutable std::map<uint32_t, std::string> overwrites_;
  /// Looked for once, and only if a file is suspect, since each of thousands of ranks would look at every file.
  mutable std::optional<std::string> untouchedFile_;
};

/// With `toleratesDamage`, a file of a known format that cannot be read is noted and skipped.
std::shared_ptr<const Contents> openContents(const std::string& path, const OpenOptions& options, bool toleratesDamage);

/// Reads parts of one tensor, and keeps each chunk open until all that `region` needs of it has been read.
class TensorReader {
public:
  /// How much of a tensor is held at a time where it is streamed.
  static constexpr int64_t kSlabBytes = int64_t{1} << 24;

  TensorReader(const Contents& contents, const Entry& entry, const Box& region);

  /// Each part of the region is to be read once. The bytes are in row-major order, and last until the next call.
  std::string_view read(const Box& part, DType dtype);

private:
  struct Open {
    StoredTensor stored;
    int64_t elementsLeft;
  };

  const Contents& contents_;
  const Entry& entry_;
  Box region_;
  std::map<size_t, Open> open_;
  TensorData buffer_;
};

}  // namespace metatrace::checkpoint
