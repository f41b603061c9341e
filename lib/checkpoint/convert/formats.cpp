#include "convert/outputs.h"
#include "convert/storages.h"
#include "metatrace/checkpoint/writer.h"
#include "metatrace/support/order_by.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/ScopeExit.h>

namespace metatrace::checkpoint {

void writeSafetensors(ConversionJob& job, std::span<const Output> outputs, const Sink& sink) {
  std::vector<std::pair<const Output*, TensorInfo>> tensors;
  for (const Output& output : outputs)
    if (output.entry.tensor) tensors.emplace_back(&output, *output.entry.tensor);
  // Wider elements come first, so that all are aligned.
  llvm::stable_sort(tensors, orderBy([](const auto& tensor) { return itemSize(tensor.second.dtype); }, std::greater()));
  SafetensorsFile file{{}, job.source.metadata().notes};
  file.notes.try_emplace("format", "pt");
  for (const auto& [output, info] : tensors)
    file.tensors.push_back({output->entry.key, {.dtype = info.dtype, .sizes = info.sizes}});
  sink(safetensorsHeader(file));
  for (const auto& [output, info] : tensors) job.elementsOf(*output, Box::whole(info.sizes))(sink);
}

/// An item that is no tensor may hold views of a storage that an excluded tensor shares.
static void writeValue(const ConversionJob& job, const Entry& entry, const Sink& sink) {
  const Contents& contents = job.source.contents();
  const SavedValue opened = job.leavesOut ? contents.openValue(entry) : SavedValue();
  if (!opened.archive || !holdsStorage(opened.value)) return contents.streamArchive(entry, 0, sink);
  contents.aboutChunk(entry, 0, [&] {
    TorchWriter writer;
    writer.adopt(*opened.archive);
    repackStorages(writer, opened.value, {}, /*trims=*/true);
    writer.write(opened.value, sink);
  });
}

void writeDcp(ConversionJob& job, const std::string& folder) {
  const Mesh& mesh = job.options.mesh;
  std::vector<SavePlan> plans(mesh.ranks());
  std::unordered_map<std::string, const Output*> outputs;
  for (const Output& output : job.outputs) {
    const Entry& entry = output.entry;
    outputs[entry.key] = &output;
    for (size_t rank = 0; rank < plans.size(); ++rank) {
      WriteItem& item = plans[rank].emplace_back();
      std::tie(item.id.key, item.path, item.tensor) = std::tie(entry.key, entry.path, entry.tensor);
      item.path[0] = textOf(item.path[0]);  // PyTorch's state is a dict at the top.
      if (const auto box = entry.tensor ? mesh.boxOf(entry.tensor->sizes, static_cast<int64_t>(rank)) : std::nullopt)
        std::tie(item.id.offsets, item.chunkSizes) = std::pair(box->offsets, box->sizes);
    }
  }
  Metadata metadata = mergePlans(plans);
  metadata.nesting = job.nesting;
  metadata.notes = job.carriedNotes();

  const FileSystemWriter writer(folder, {.overwrites = job.options.overwrites, .permissionsFrom = job.predecessor});
  PendingSave pending = writer.prepare();
  std::vector<WriteResult> results;
  auto removal = llvm::make_scope_exit([&] { writer.discard(results); });
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    auto dataOf = [&](size_t position) -> ItemData {
      const WriteItem& item = plans[rank][position];
      const Output& output = *outputs[item.id.key];
      if (!item.id.offsets) return [&](const Sink& sink) { writeValue(job, *output.source, job.counting(sink)); };
      return [&job, elements = job.elementsOf(output, {*item.id.offsets, item.chunkSizes})](const Sink& sink) {
        elements(job.counting(sink));
      };
    };
    if (plans[rank].empty()) continue;
    llvm::move(writer.write(static_cast<int64_t>(rank), plans[rank], dataOf), std::back_inserter(results));
    ++job.result.files;
  }
  removal.release();
  writer.commit(std::move(pending), std::move(metadata), results);
}

}  // namespace metatrace::checkpoint
