#pragma once

#include "metatrace/symbolic/shape_env.h"

namespace metatrace {

/// Rebuilds formulas in a target environment, with chosen symbols replaced. Other symbols are imported as by
/// `ShapeEnv::import`. The source environment is only read, so threads may share it.
/// Results are remembered: bind every symbol before the first formula that holds it is rebuilt.
class Substitution {
public:
  /// Each pair is bound, as by `bind`.
  explicit Substitution(ShapeEnv target, std::span<const std::pair<SymInt, SymInt>> bindings = {});
  Substitution(const Substitution&) = delete;
  Substitution& operator=(const Substitution&) = delete;
  ~Substitution();

  /// `symbol` belongs to the source, and `value` to the target.
  void bind(SymInt symbol, SymInt value);
  bool isBound(SymInt symbol) const;

  /// Throws ShapeError if the replaced values divide by zero or overflow.
  SymInt operator()(SymInt value) { return value.isInline() ? value : std::get<SymInt>((*this)(SymScalar(value))); }
  SymBool operator()(SymBool value) { return std::get<SymBool>((*this)(SymScalar(value))); }
  SymFloat operator()(SymFloat value) { return std::get<SymFloat>((*this)(SymScalar(value))); }
  SymScalar operator()(const SymScalar& value);

private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The distinct symbols in a formula, in order of declaration.
std::vector<SymInt> freeSymbols(const SymScalar& value);
/// Appends those that `symbols` lacks.
void addFreeSymbols(const SymScalar& value, std::vector<SymInt>& symbols);

/// `value` as `scale * symbol + offset`.
struct Affine {
  SymInt symbol;
  int64_t scale;
  int64_t offset;
};
std::optional<Affine> asAffine(SymInt value);

}  // namespace metatrace
