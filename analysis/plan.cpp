#include "metatrace/analysis/buffers.h"
#include "metatrace/analysis/packing.h"

namespace metatrace {

std::optional<BufferPlan> planBuffers(const Liveness& liveness, int64_t alignment) {
  if (alignment < 1) throw InputError("the alignment must be at least 1");
  std::vector<analysis::LiveBlock> blocks;
  for (const Buffer& buffer : liveness.buffers) {
    if (buffer.node == kNoId) continue;
    const std::optional<int64_t> bytes = buffer.bytes.constant();
    if (!bytes) return std::nullopt;
    blocks.push_back({*bytes, buffer.first, buffer.last});
  }
  const analysis::Packing packing = analysis::packBlocks(blocks, alignment);

  BufferPlan plan{{}, packing.arenaBytes, packing.peakBytes};
  plan.offsets.reserve(liveness.buffers.size());
  size_t next = 0;
  for (const Buffer& buffer : liveness.buffers)
    plan.offsets.push_back(buffer.node == kNoId ? std::nullopt : std::optional(packing.offsets[next++]));
  return plan;
}

}  // namespace metatrace
