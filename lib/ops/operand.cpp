#include "metatrace/ops/operand.h"

namespace metatrace {

Operand::Operand(const Dims& items) : arg_(Arg::ofList({})), items_(items.begin(), items.end()) {}
Operand::Operand(const Ints& items) : arg_(Arg::ofList({})), items_(items.begin(), items.end()) {}
Operand::Operand(const TensorList& items) : arg_(Arg::ofList({})), items_(items.begin(), items.end()) {}
Operand::Operand(const std::vector<MetaTensor>& items) : arg_(Arg::ofList({})), items_(items.begin(), items.end()) {}

Operand list(std::vector<Operand> items) {
  Operand result(Arg::ofList({}));
  result.items_ = std::move(items);
  return result;
}

Operand named(std::string name, Operand value) {
  value.name_ = std::move(name);
  return value;
}

Arg Operand::toArg(ArgArena& arena, const std::function<Arg(const Arg&)>& convert) const {
  if (arg_.kind() == Arg::Kind::String) return Arg(arena.save(text_.empty() ? arg_.string() : text_));
  if (items_.empty()) {
    const Arg item = tensor_ ? Arg(&tensor_) : arg_;
    return convert ? convert(item) : item;
  }
  const std::span<Arg> items = arena.allocate(items_.size());
  for (size_t i = 0; i < items.size(); ++i) items[i] = items_[i].toArg(arena, convert);
  return Arg::ofList(items);
}

}  // namespace metatrace
