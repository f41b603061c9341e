#include "totals.h"

#include <queue>

namespace metatrace::analysis {

void forEachCrest(const Liveness& liveness, llvm::function_ref<SymInt(const Buffer&)> bytesOf,
                  llvm::function_ref<void(uint32_t step, SymInt total)> visit) {
  using Death = std::pair<uint32_t, const Buffer*>;
  std::priority_queue<Death, std::vector<Death>, std::greater<>> live;
  // Weights are most of the buffers, and are added up as plain numbers.
  SymInt fixed = 0;
  SymInt varying = 0;
  auto add = [&](SymInt bytes) { (bytes.isInline() ? fixed : varying) += bytes; };
  uint32_t step = 0;
  for (const Buffer& buffer : liveness.buffers) {
    if (!live.empty() && live.top().first < buffer.first) visit(step, fixed + varying);
    for (; !live.empty() && live.top().first < buffer.first; live.pop()) add(-bytesOf(*live.top().second));
    live.emplace(buffer.last, &buffer);
    add(bytesOf(buffer));
    step = buffer.first;
  }
  visit(step, fixed + varying);
}

}  // namespace metatrace::analysis
