#include "metatrace/ops/inferred.h"

namespace metatrace {

std::optional<SymScalar> Inferred::scalar() const {
  const Arg arg = Arg::ofResult(result);
  return arg.isNumber() && arg.kind() != Arg::Kind::Complex ? std::optional(arg.scalar()) : std::nullopt;
}

const Container* Inferred::container() const {
  const auto* shared = std::get_if<SharedContainer>(&result);
  return shared ? shared->get() : nullptr;
}

const Storage* Inferred::storage() const {
  return tensor() ? tensor()->storage().get() : container() ? container()->storage.get() : nullptr;
}

}  // namespace metatrace
