// One rank's data files.

#include "data/values.h"
#include "file_names.h"
#include "metatrace/parallel/apply.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "subject.h"
#include "write/data_files.h"
#include "write/old_permissions.h"

#include <llvm/ADT/ScopeExit.h>
#include <unistd.h>

namespace metatrace::checkpoint {
FileSystemWriter::FileSystemWriter(std::string folder, const WriteOptions& options)
    : folder_(std::move(folder)), options_(options) {
  constexpr int kMostThreads = 1024;
  if (folder_.empty() || folder_.find('\0') != std::string::npos)
    throw InputError("a checkpoint needs a folder's name");
  if (options.threads < 1 || options.threads > kMostThreads) throw InputError("a writer needs from 1 to 1,024 threads");
  if (!folder_.ends_with('/')) folder_ += '/';
}

std::vector<WriteResult> FileSystemWriter::write(int64_t rank, std::span<const WriteItem> items,
                                                 const std::function<ItemData(size_t)>& dataOf) const {
  aboutFile(folder_, [&] { makeFolder(folder_, options_.syncs); });
  // A name must never serve twice, or one save could remove another's file. So only a folder's first save has plain
  // ones.
  const std::string metadata = options_.isCoordinated ? kMetadataName : rankMetadataName(rank);
  int saves = 0;
  bool isUsed = false;
  const std::vector<std::string> names = aboutFile(folder_, [&] { return namesIn(folder_); });
  for (const std::string& name : names) {
    saves += targetOfTemporary(name) == metadata ? 1 : 0;
    isUsed |= name == metadata || rankOfDataFile(name) == rank;
  }
  const std::string tag = isUsed || saves > 1 ? randomTag() : "";
  const std::optional<Permissions> permissions = permissionsOfData(folder_, names, rank, options_);

  const std::vector<std::vector<size_t>> files = splitIntoFiles(items, options_);
  std::vector<std::string> finished(files.size());
  auto removal = llvm::make_scope_exit([&] {
    for (const std::string& path : finished) ::unlink(path.c_str());
  });
  std::vector<WriteResult> results(items.size());
  parallel::forEachTask(files.size(), options_.threads, [&](size_t index) {
    const std::string name = dataFileName(rank, index, tag);
    const std::string path = folder_ + name;
    const std::unique_ptr<OutputFile> file =
        aboutFile(path, [&] { return OutputFile::create(path, options_.syncs, permissions); });
    if (!file) throw NamedError(path + ": another save is writing it");
    writeItems(*file, files[index], items, dataOf, options_, results);
    aboutFile(path, [&] { file->finish(); });
    finished[index] = path;
    for (const size_t position : files[index]) results[position].file = name;
  });
  if (options_.syncs) aboutFile(folder_, [&] { syncFolder(folder_); });
  removal.release();
  return results;
}

std::vector<WriteResult> FileSystemWriter::write(int64_t rank, std::span<const WriteItem> items,
                                                 const State& state) const {
  std::unordered_map<std::string, const State*> values;
  for (FlatItem& item : flatten(state)) values[std::move(item.key)] = item.value;
  return write(rank, items, [&](size_t position) -> ItemData {
    const WriteItem& item = items[position];
    if (const auto found = values.find(item.id.key); found != values.end()) {
      const Tensor* tensor = std::get_if<Tensor>(found->second);
      if (!tensor && !item.tensor) return packed(*found->second);
      for (const Shard& shard : tensor ? tensor->shards : std::span<const Shard>())
        if (shard.isLocal && shard.box == Box{item.id.offsets.value_or(Ints()), item.chunkSizes}) return shard.data;
    }
    throw ShapeError(item.id.key + ": the plan has an item that this rank's state lacks");
  });
}

}  // namespace metatrace::checkpoint
