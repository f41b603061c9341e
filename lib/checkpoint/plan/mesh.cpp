#include "metatrace/checkpoint/state.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/typed_text.h"
#include "plan/boxes.h"

#include <llvm/ADT/StringRef.h>

namespace metatrace::checkpoint {

int64_t Mesh::ranks() const {
  constexpr int64_t kMostRanks = 1'000'000;
  int64_t count = 1;
  for (const Axis& axis : axes) {
    if (axis.ranks < 1 || axis.dim.value_or(0) < 0)
      throw InputError("an axis of a mesh needs at least one rank, and a dimension that is not negative");
    if (axis.ranks > kMostRanks / count) throw InputError("a mesh may have at most 1,000,000 ranks");
    count *= axis.ranks;
  }
  return count;
}

std::optional<Box> Mesh::boxOf(const Ints& sizes, int64_t rank) const {
  int64_t ranksInside = ranks();
  if (rank < 0 || rank >= ranksInside) return std::nullopt;
  Box box = Box::whole(sizes);
  for (const Axis& axis : axes) {
    ranksInside /= axis.ranks;
    const int64_t dim = axis.dim.value_or(kHighestRank);
    if (dim >= std::ssize(sizes)) continue;
    const Run piece = chunkOf({box.offsets[dim], box.sizes[dim]}, axis.ranks, rank / ranksInside % axis.ranks);
    box.sizes[dim] = piece.length;
    // An empty piece goes to the tensor's end, where no piece with elements can start.
    box.offsets[dim] = piece.length == 0 ? sizes[dim] : piece.start;
  }
  return box;
}

Tensor Mesh::distribute(const Tensor& tensor, int64_t rank, bool listsOthers) const {
  if (tensor.shards.size() != 1 || tensor.shards[0].box != Box::whole(tensor.info.sizes))
    throw InputError("only a whole tensor can be distributed");
  Tensor spread{tensor.info};
  for (int64_t holder = listsOthers ? 0 : rank; holder < (listsOthers ? ranks() : rank + 1); ++holder) {
    const std::optional<Box> box = boxOf(tensor.info.sizes, holder);
    if (!box) continue;
    const TensorData& data = tensor.shards[0].data;
    spread.shards.push_back({*box, holder == rank && data.first ? data.narrowed(*box) : TensorData(), holder == rank});
  }
  return spread;
}

Mesh parseMesh(std::string_view text) {
  Mesh mesh;
  for (const llvm::StringRef part : splitTypedList(text)) {
    const auto [count, split] = part.split(':');
    const bool replicates = split.trim().equals_insensitive("replicate");
    const std::optional<int64_t> ranks = parseTypedInteger(count.trim());
    const std::optional<int64_t> dim = part.contains(':') && !replicates ? parseTypedInteger(split.trim()) : 0;
    if (!ranks || !dim) {
      mesh.axes.clear();
      break;
    }
    mesh.axes.push_back({*ranks, replicates ? std::nullopt : dim});
  }
  if (mesh.axes.empty()) throw InputError(fmt::format("'{}' is no mesh, such as 8 or 2:replicate,4:1", text));
  mesh.ranks();
  return mesh;
}

}  // namespace metatrace::checkpoint
