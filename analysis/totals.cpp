#include "totals.h"
#include "metatrace/support/interruption.h"

#include <queue>

namespace metatrace::analysis {

void forEachCrest(const Liveness& liveness, llvm::function_ref<SymInt(const Buffer&)> bytesOf,
                  llvm::function_ref<void(uint32_t step, SymInt total)> visit) {
  using Death = std::pair<uint32_t, const Buffer*>;
  std::priority_queue<Death, std::vector<Death>, std::greater<>> live;
  // Adding them one by one would make a formula of each partial sum.
  std::vector<SymInt> parts;
  auto add = [&](SymInt bytes) { parts.push_back(bytes); };
  auto total = [&] {
    parts = {sum(parts)};
    return parts.front();
  };
  uint32_t step = 0;
  for (const Buffer& buffer : liveness.buffers) {
    checkInterruption();
    if (!live.empty() && live.top().first < buffer.first) visit(step, total());
    for (; !live.empty() && live.top().first < buffer.first; live.pop()) add(-bytesOf(*live.top().second));
    live.emplace(buffer.last, &buffer);
    add(bytesOf(buffer));
    step = buffer.first;
  }
  visit(step, total());
}

}  // namespace metatrace::analysis
