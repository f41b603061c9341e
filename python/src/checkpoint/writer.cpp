// What `metatrace.checkpoint.FileSystemWriter` calls. Only its callback holds the GIL.

#include "metatrace/checkpoint/writer.h"
#include "interruptible.h"

#include "checkpoint/descriptions.h"
#include "metatrace/cuda/copy_stream.h"

#include <mutex>

namespace metatrace::python {
namespace {

using namespace checkpoint;

/// A key, and for a tensor its dtype, and the chunk's offsets and sizes.
using PlannedItem = std::tuple<std::string, std::optional<std::tuple<std::string, Numbers, Numbers>>>;
/// A file, an offset, a length, and whether the item is compressed.
using WrittenPlace = std::tuple<std::string, uint64_t, uint64_t, bool>;
/// A key, a chunk's offsets and its likely position, and its place.
using Written = std::tuple<std::string, Numbers, size_t, WrittenPlace>;

/// Keeps objects alive for workers, and lets them go the next time that the GIL is held anyway.
class Keeper {
public:
  /// Needs the GIL.
  std::shared_ptr<void> keep(nb::object object) {
    std::vector<nb::object> dead;
    {
      const std::lock_guard lock(mutex_);
      dead.swap(released_);
    }
    return {object.release().ptr(), [this](void* kept) {
              const std::lock_guard inside(mutex_);
              released_.push_back(nb::steal(static_cast<PyObject*>(kept)));
            }};
  }

private:
  std::mutex mutex_;
  std::vector<nb::object> released_;
};

/// `resolve` gives bytes, or a tensor's description with the object that owns its memory.
std::vector<WrittenPlace> writeItems(const FileSystemWriter& writer, int64_t rank,
                                     const std::vector<PlannedItem>& planned, bool hasGpu,
                                     const ItemCallback& resolve) {
  SavePlan plan;
  for (const auto& [key, tensor] : planned) {
    WriteItem& item = plan.emplace_back(WriteItem{.id = {key}, .isOnGpu = hasGpu});
    if (!tensor) continue;
    item.tensor = {dtypeNamed(std::get<0>(*tensor))};
    item.id.offsets = toInts(std::get<1>(*tensor));
    item.chunkSizes = toInts(std::get<2>(*tensor));
  }
  Keeper keeper;
  auto dataOf = [&](size_t position) -> ItemData {
    const WithGil acquired;
    const nb::object resolved = callBack(resolve, position);
    if (nb::isinstance<nb::bytes>(resolved)) return Bytes{std::string(viewOf(nb::borrow<nb::bytes>(resolved)))};
    TensorData data = toTensorData(resolved[0]);
    data.owner = keeper.keep(resolved);
    return data;
  };
  const Interruptible interruptible;
  const WithoutGil released;
  std::vector<WrittenPlace> places;
  for (const WriteResult& result : writer.write(rank, plan, dataOf))
    places.emplace_back(result.file, result.offset, result.length, result.isZstd);
  return places;
}

void commitItems(const FileSystemWriter& writer, PendingSave& save, const std::vector<DescribedEntry>& entries,
                 const std::vector<Written>& written) {
  Metadata metadata;
  for (const auto& [key, path, tensor] : entries) {
    Entry& entry = metadata.add({key, path});
    if (!tensor) continue;
    const auto& [dtype, sizes, layout, format, requiresGrad, isPinned, chunks] = *tensor;
    entry.tensor = {dtypeNamed(dtype),
                    toInts(sizes),
                    parseLayout(layout).value_or(Layout::Strided),
                    parseMemoryFormat(format).value_or(MemoryFormat::Contiguous),
                    requiresGrad,
                    isPinned};
    for (const auto& [offsets, lengths] : chunks) entry.chunks.push_back({{toInts(offsets), toInts(lengths)}});
  }
  std::vector<WriteResult> results;
  for (const auto& [key, offsets, hint, place] : written) {
    const auto& [file, offset, length, isZstd] = place;
    results.push_back({{key, toInts(offsets), hint}, file, offset, length, isZstd});
  }
  writer.commit(std::move(save), std::move(metadata), results);
}

}  // namespace

void bindCheckpointWriter(nb::module_& module) {
  using namespace nb::literals;
  using Unlocked = nb::call_guard<WithoutGil>;
  module.def("has_cuda_toolkit", cuda::isBuiltIn);
  nb::class_<PendingSave>(module, "PendingSave").def_ro("replaces", &PendingSave::replaces);
  nb::class_<FileSystemWriter>(module, "CheckpointWriter")
      .def(
          "__init__",
          [](FileSystemWriter* self, const nb::bytes& folder, bool isFilePerItem, bool syncs, int threads,
             int64_t copyAhead, bool overwrites, bool compresses, bool isCoordinated, const std::string& saveId,
             int64_t ranks, int64_t saveNumber) {
            new (self)
                FileSystemWriter(std::string(viewOf(folder)), {isFilePerItem, syncs, threads, copyAhead, overwrites,
                                                               compresses, isCoordinated, saveId, ranks, saveNumber});
          },
          "folder"_a, "file_per_item"_a, "sync"_a, "threads"_a, "copy_ahead"_a, "overwrite"_a, "compress"_a,
          "coordinated"_a, "save_id"_a, "ranks"_a, "save_number"_a = 0)
      .def("prepare", &FileSystemWriter::prepare, Unlocked())
      .def("write", writeItems)
      .def("commit", commitItems, Unlocked())
      .def("publish", &FileSystemWriter::publish, Unlocked());
}

}  // namespace metatrace::python
