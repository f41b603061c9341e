// A whole save by one process.

#include "data/device_copies.h"
#include "data/elements.h"
#include "data/values.h"
#include "metatrace/checkpoint/writer.h"
#include "subject.h"

namespace metatrace::checkpoint {

bool save(const State& state, const std::string& folder, const WriteOptions& options) {
  const FileSystemWriter writer(folder, options);
  SavePlan plan = planSave(state);
  Metadata metadata = mergePlans({&plan, 1}, {.allowsGaps = !options.isCoordinated});
  PendingSave pending = writer.prepare();
  const bool replaces = pending.replaces;
  const std::vector<WriteResult> results = writer.write(0, plan, state);
  writer.commit(std::move(pending), std::move(metadata), results);
  return replaces;
}

std::future<bool> saveAsync(State state, const std::string& folder, const WriteOptions& options) {
  std::vector<TensorData*> tensors;
  TensorLoader loader([&](size_t item) { return *tensors[item]; }, options.copyAhead);
  for (const FlatItem& item : flatten(state))
    if (auto* tensor = std::get_if<Tensor>(const_cast<State*>(item.value)))
      for (Shard& shard : tensor->shards) {
        if (!shard.isLocal) continue;
        about(item.key, [&] { checkData(shard.data); });
        loader.add(tensors.size(), contiguousBytes(shard.data.sizes, shard.data.dtype));
        tensors.push_back(&shard.data);
      }
  while (const std::optional<TensorLoader::Loaded> loaded = loader.next()) {
    TensorData copy = TensorData::allocate(loaded->data.dtype, loaded->data.sizes);
    copyElements(copy, loaded->data);
    *tensors[loaded->item] = std::move(copy);
  }
  return std::async(std::launch::async,
                    [snapshot = std::move(state), folder, options] { return save(snapshot, folder, options); });
}

}  // namespace metatrace::checkpoint
