#include "metatrace/checkpoint/inspect.h"

#include <llvm/Support/MathExtras.h>

namespace metatrace::checkpoint {

std::vector<RankReads> planReads(const Checkpoint& checkpoint, const Mesh& mesh) {
  const Metadata& metadata = checkpoint.metadata();
  std::vector<RankReads> ranks(mesh.ranks());
  std::vector<int64_t> lastReader(metadata.files.size(), -1);
  for (int64_t rank = 0; rank < std::ssize(ranks); ++rank) {
    RankReads& reads = ranks[rank];
    auto count = [&](const Place& place, int64_t needed, int64_t whole) {
      if (llvm::AddOverflow(reads.chunkBytes, whole, reads.chunkBytes)) throw InputError("its sizes overflow 64 bits");
      reads.neededBytes += needed;
      ++reads.items;
      if (place.file != Place::kNoFile && std::exchange(lastReader[place.file], rank) != rank) ++reads.files;
    };
    for (const Entry& entry : metadata.entries()) {
      if (!entry.tensor) {
        count(entry.chunks[0].place, 0, 0);
        continue;
      }
      if (!entry.tensor->unknownDType.empty())
        throw InputError(entry.key + ": its size is not known, since its dtype " + entry.tensor->unknownDType +
                         " is not");
      const int64_t width = itemSize(entry.tensor->dtype);
      const Box wanted = mesh.boxOf(entry.tensor->sizes, rank).value_or(Box());
      checkpoint.planner().forEachOverlap(entry, wanted, [&](size_t chunk, const Box& shared) {
        count(entry.chunks[chunk].place, shared.volume() * width, entry.chunks[chunk].box.volume() * width);
      });
    }
  }
  return ranks;
}

}  // namespace metatrace::checkpoint
