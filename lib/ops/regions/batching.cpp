#include "metatrace/ops/batching.h"

namespace metatrace {

std::optional<BatchMark> batchMarkOf(std::string_view op, std::span<const Arg> args) {
  const bool starts = op == "torch._functorch.predispatch._add_batch_dim";
  if (!starts && op != "torch._functorch.predispatch._remove_batch_dim") return std::nullopt;
  auto integerAt = [&](size_t i) {
    return i < args.size() && args[i].kind() == Arg::Kind::Int ? args[i].symInt().constant() : std::nullopt;
  };
  // They take `(self, batch_dim, level)` and `(self, level, batch_size, out_dim)`.
  const std::optional<int64_t> level = integerAt(starts ? 2 : 1);
  const std::optional<int64_t> dim = starts ? integerAt(1) : std::nullopt;
  if (!level || (starts && !dim)) return std::nullopt;
  return BatchMark{args[0], *level, dim};
}

}  // namespace metatrace
