#pragma once

#include "metatrace/symbolic/sym_int.h"

#include <variant>

namespace metatrace {

/// A double, or a formula that yields one. Every step keeps its IEEE rounding, so formulas are never rearranged.
class SymFloat {
public:
  constexpr SymFloat() = default;
  template <std::floating_point Float>
  constexpr SymFloat(Float value) : value_(value) {}
  explicit SymFloat(const detail::Node* node) : node_(node) {}

  std::optional<double> constant() const { return node_ ? std::nullopt : std::optional(value_); }
  bool isSameAs(SymFloat other) const;
  /// Null for a constant.
  const detail::Node* node() const { return node_; }

private:
  double value_ = 0;
  const detail::Node* node_ = nullptr;
};

SymFloat toFloat(SymInt value);
SymFloat operator+(SymFloat a, SymFloat b);
SymFloat operator-(SymFloat a, SymFloat b);
SymFloat operator-(SymFloat a);
SymFloat operator*(SymFloat a, SymFloat b);
/// A literal zero divisor throws ShapeError, as Python raises.
SymFloat operator/(SymFloat a, SymFloat b);
SymFloat pow(SymFloat base, SymFloat exponent);
SymFloat sqrt(SymFloat a);
SymFloat min(SymFloat a, SymFloat b);
SymFloat max(SymFloat a, SymFloat b);
/// Rounds to the nearest float32.
SymFloat f32(SymFloat a);

SymBool operator<(SymFloat a, SymFloat b);
SymBool operator<=(SymFloat a, SymFloat b);
SymBool operator==(SymFloat a, SymFloat b);
inline SymBool operator>(SymFloat a, SymFloat b) { return b < a; }
inline SymBool operator>=(SymFloat a, SymFloat b) { return b <= a; }
inline SymBool operator!=(SymFloat a, SymFloat b) { return !(a == b); }

/// Back to integers; `round` takes ties to even. Where no step before can round, as in `floor(s0 * 0.5)`, the result is
/// integer arithmetic (`s0 // 2`), which is exact while the scaled integers stay below 2**53.
SymInt floor(SymFloat a);
SymInt ceil(SymFloat a);
SymInt trunc(SymFloat a);
SymInt round(SymFloat a);

std::string toString(SymFloat value);

/// Any symbolic scalar.
using SymScalar = std::variant<SymInt, SymBool, SymFloat>;

/// Python's implicit conversions: a bool is 0 or 1, and a number is true unless zero. `asInt` throws InputError for a
/// float.
SymInt asInt(const SymScalar& value);
SymFloat asFloat(const SymScalar& value);
SymBool asBool(const SymScalar& value);

std::string toString(const SymScalar& value);

}  // namespace metatrace
