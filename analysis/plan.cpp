#include "metatrace/analysis/buffers.h"
#include "metatrace/analysis/packing.h"
#include "packing/addresses.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

std::optional<BufferPlan> planBuffers(const Liveness& liveness, int64_t alignment) {
  if (alignment < 1) throw InputError("the alignment must be at least 1");
  struct Arena {
    Device device;
    std::vector<analysis::LiveBlock> blocks = {};
    std::vector<size_t> buffers = {};
  };
  std::vector<Arena> arenas;
  for (const Buffer& buffer : liveness.buffers) {
    if (buffer.node == kNoId) continue;
    const std::optional<int64_t> bytes = buffer.bytes.constant();
    if (!bytes) return std::nullopt;
    const auto found = llvm::find_if(arenas, [&](const Arena& arena) { return arena.device == buffer.device; });
    Arena& arena = found == arenas.end() ? arenas.emplace_back(Arena{buffer.device}) : *found;
    arena.blocks.push_back({*bytes, buffer.first, buffer.last});
    arena.buffers.push_back(&buffer - liveness.buffers.data());
  }

  BufferPlan plan{std::vector<std::optional<int64_t>>(liveness.buffers.size())};
  for (const Arena& arena : arenas) {
    const analysis::Packing packing = analysis::packBlocks(arena.blocks, alignment);
    for (const auto& [index, offset] : llvm::zip(arena.buffers, packing.offsets)) plan.offsets[index] = offset;
    plan.arenaBytes = analysis::addBytes(plan.arenaBytes, packing.arenaBytes);
    plan.peakBytes += packing.peakBytes;
    plan.arenas.emplace_back(arena.device, packing.arenaBytes);
  }
  return plan;
}

}  // namespace metatrace
