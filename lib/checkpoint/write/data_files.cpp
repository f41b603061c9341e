#include "write/data_files.h"

#include "data/device_copies.h"
#include "data/elements.h"
#include "data/values.h"
#include "metatrace/formats/torch_save.h"
#include "metatrace/support/interruption.h"
#include "metatrace/support/order_by.h"
#include "metatrace/tensor/format.h"
#include "plan/boxes.h"
#include "subject.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace metatrace::checkpoint {

std::vector<std::vector<size_t>> splitIntoFiles(std::span<const WriteItem> items, const WriteOptions& options) {
  std::vector<std::vector<size_t>> files(options.isFilePerItem ? items.size() : options.threads);
  std::vector<size_t> tensors;
  for (size_t position = 0, dealt = 0; position < items.size(); ++position) {
    if (options.isFilePerItem || options.threads == 1 || !items[position].tensor)
      files[dealt++ % files.size()].push_back(position);
    else
      tensors.push_back(position);
  }
  llvm::stable_sort(tensors, orderBy([&](size_t position) { return items[position].bytes(); }, std::greater()));
  std::vector<int64_t> loads(files.size());
  for (const size_t position : tensors) {
    const size_t lightest = std::ranges::min_element(loads) - loads.begin();
    files[lightest].push_back(position);
    loads[lightest] += items[position].bytes();
  }
  return files;
}

void writeItems(OutputFile& file, std::span<const size_t> positions, std::span<const WriteItem> items,
                const std::function<ItemData(size_t)>& dataOf, const WriteOptions& options,
                std::span<WriteResult> results) {
  const Sink sink = [&](std::string_view bytes) {
    constexpr size_t kLongestWrite = size_t{1} << 23;
    for (size_t at = 0; at < bytes.size(); at += kLongestWrite) {
      checkInterruption();
      aboutFile(file.path(), [&] { file.write(bytes.substr(at, kLongestWrite)); });
    }
  };
  auto write = [&](size_t position, const ByteProducer& produce) {
    const uint64_t start = file.size();
    about(items[position].id.key, [&] { options.compresses ? compressZstd(produce, sink) : produce(sink); });
    results[position] = {items[position].id, "", start, file.size() - start, options.compresses};
  };
  // What is no memory has nothing to load, and only waits for its turn.
  std::map<size_t, ItemData> others;
  auto tensorOf = [&](size_t position) {
    const WriteItem& item = items[position];
    ItemData data = dataOf(position);
    if (!std::holds_alternative<TensorData>(data)) {
      others[position] = std::move(data);
      return TensorData{.dtype = item.tensor.value_or(TensorInfo()).dtype};
    }
    TensorData& tensor = std::get<TensorData>(data);
    if (!isSame(tensor.sizes, item.chunkSizes))
      throw ShapeError(
          fmt::format("{}: it was planned with the sizes {}, but has {}", item.id.key, item.chunkSizes, tensor.sizes));
    about(item.id.key, [&] { checkData(tensor); });
    return std::move(tensor);
  };

  const bool hasGpu = llvm::any_of(positions, [&](size_t position) { return items[position].isOnGpu; });
  TensorLoader loader(tensorOf, hasGpu ? options.copyAhead : 0);
  for (const size_t position : positions)
    if (items[position].tensor) loader.add(position, items[position].bytes());
  loader.start();

  for (const size_t position : positions) {
    if (items[position].tensor) continue;
    const ItemData data = dataOf(position);
    if (std::holds_alternative<TensorData>(data))
      throw ShapeError(items[position].id.key + ": it was not planned as a tensor");
    const Bytes* bytes = std::get_if<Bytes>(&data);
    write(position, bytes ? [&](const Sink& out) { out(bytes->archive); } : std::get<ByteProducer>(data));
  }
  while (const std::optional<TensorLoader::Loaded> loaded = loader.next()) {
    const auto other = others.extract(loaded->item);
    if (const Bytes* bytes = other ? std::get_if<Bytes>(&other.mapped()) : nullptr) {
      write(loaded->item, [&](const Sink& out) { out(bytes->archive); });
      continue;
    }
    const ByteProducer elements =
        other ? std::get<ByteProducer>(other.mapped()) : [&](const Sink& out) { streamElements(loaded->data, out); };
    if (!other && !options.compresses) file.reserve(items[loaded->item].bytes());
    TorchWriter archive;
    const pickle::Value root = archive.contiguousTensor(loaded->data.dtype, items[loaded->item].chunkSizes, elements);
    write(loaded->item, [&](const Sink& out) { archive.write(root, out); });
  }
}

}  // namespace metatrace::checkpoint
