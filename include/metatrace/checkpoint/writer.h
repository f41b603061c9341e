#pragma once

#include "metatrace/checkpoint/planner.h"
#include "metatrace/formats/sink.h"

#include <future>

namespace metatrace::checkpoint {

struct WriteOptions {
  /// Otherwise there is one file for each thread.
  bool isFilePerItem = false;
  bool syncs = true;
  /// The caller is one of them.
  int threads = 1;
  /// How many bytes each thread may be copying from a GPU while it writes. With 0 it copies and writes in turn.
  int64_t copyAhead = 10'000'000;
  bool overwrites = true;
  /// Makes each item a zstd stream.
  bool compresses = false;
  /// Otherwise each rank commits metadata of its own.
  bool isCoordinated = true;
  /// Where each rank saves on its own: what all ranks call this save, such as its step, and how many they are. Readers
  /// tell by these that the ranks' files belong together, and that none is missing.
  std::string saveId = {};
  int64_t ranks = 0;
  /// For ranks that cannot name the save: their count of it, from 1. `saveId` then names the run that counts.
  int64_t saveNumber = 0;
  /// New files get the permissions of the checkpoint that they replace. If there is none, they get this file's.
  std::string permissionsFrom = {};
};

struct WriteResult {
  ItemId id;
  std::string file;
  uint64_t offset = 0;
  uint64_t length = 0;
  bool isZstd = false;
};

/// A producer gives a chunk's elements in row-major order, or a bytes item's archive.
/// For a tensor, Bytes are an archive that `torch.save` made of the chunk.
using ItemData = std::variant<Bytes, TensorData, ByteProducer>;

/// A save that has begun. Dropping it gives the save up.
class PendingSave {
public:
  PendingSave(PendingSave&&) noexcept;
  ~PendingSave();

  /// There is a checkpoint that this one will replace, which deserves a warning.
  bool replaces = false;

private:
  friend class FileSystemWriter;
  struct State;

  PendingSave();

  std::unique_ptr<State> state_;
};

/// Writes a distributed checkpoint that PyTorch 2.0 and later can read. One rank calls `prepare`, then every rank calls
/// `write`, and then the first calls `commit` with the results of all. Whenever that is cut short, the folder holds the
/// old checkpoint or the new one, whole. Failures throw InputError.
class FileSystemWriter {
public:
  explicit FileSystemWriter(std::string folder, const WriteOptions& options = {});

  /// Makes the folder. `rank` counts only where each saves on its own, and so takes all three steps.
  [[nodiscard]] PendingSave prepare(int64_t rank = 0) const;
  /// Writes new files, and changes none. Workers call `dataOf` once for each item's position. If one of them fails, all
  /// of this call's files are removed.
  std::vector<WriteResult> write(int64_t rank, std::span<const WriteItem> items,
                                 const std::function<ItemData(size_t)>& dataOf) const;
  std::vector<WriteResult> write(int64_t rank, std::span<const WriteItem> items, const State& state) const;
  /// Replaces the metadata in one step, and then removes the files of earlier saves. Every chunk needs a result.
  /// If it fails before that step, as it does if a later save has finished first, the results' files are removed.
  void commit(PendingSave save, Metadata metadata, std::span<const WriteResult> results) const;
  /// Ranks that save on their own replace the old checkpoint when the folder shows that all have committed. Where they
  /// do not all write to one folder, as with a disk on each node, each calls this once it knows that they have.
  /// Without `haveAllFinished`, the ranks that have saved in this folder before must show that they have.
  void publish(int64_t rank, bool haveAllFinished = true) const;
  /// Removes the files of a save that will not be committed.
  void discard(std::span<const WriteResult> results) const;

private:
  std::string folder_;
  WriteOptions options_;
};

/// All the steps, for one process. Returns whether a checkpoint was replaced.
bool save(const State& state, const std::string& folder, const WriteOptions& options = {});
/// The same on another thread, from a copy on the host that is complete when this returns.
std::future<bool> saveAsync(State state, const std::string& folder, const WriteOptions& options = {});

}  // namespace metatrace::checkpoint
