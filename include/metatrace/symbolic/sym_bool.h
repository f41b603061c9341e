#pragma once

#include <concepts>
#include <cstdint>
#include <string>

namespace metatrace {
namespace detail {
struct Node;
}

/// A condition on sizes, in one word. It does not convert to `bool`: ask a ShapeEnv to prove, require or decide it.
class SymBool {
public:
  constexpr SymBool() = default;
  template <std::same_as<bool> Bool>
  constexpr SymBool(Bool value) : bits_(value ? 1 : 0) {}
  explicit SymBool(const detail::Node* node) : bits_(reinterpret_cast<uintptr_t>(node)) {}

  bool isConstant() const { return bits_ <= 1; }
  /// Whether this is the literal constant. Neither tries a proof.
  bool isTrue() const { return bits_ == 1; }
  bool isFalse() const { return bits_ == 0; }
  /// Identity of handles, which implies equivalence but does not follow from it.
  bool isSameAs(SymBool other) const { return bits_ == other.bits_; }
  /// Null for a constant.
  const detail::Node* node() const { return isConstant() ? nullptr : reinterpret_cast<const detail::Node*>(bits_); }

private:
  uintptr_t bits_ = 0;
};

namespace detail {
SymBool negate(SymBool condition);
SymBool conjoin(SymBool a, SymBool b);
SymBool disjoin(SymBool a, SymBool b);
}  // namespace detail

inline SymBool operator!(SymBool a) { return a.isConstant() ? SymBool(a.isFalse()) : detail::negate(a); }

/// `&` and `|` are Python's `and` and `or`. Both operands are built, and their order is kept for evaluation.
inline SymBool operator&(SymBool a, SymBool b) {
  if (a.isTrue() || b.isFalse()) return b;
  return b.isTrue() || a.isFalse() ? a : detail::conjoin(a, b);
}
inline SymBool operator|(SymBool a, SymBool b) {
  if (a.isFalse() || b.isTrue()) return b;
  return b.isFalse() || a.isTrue() ? a : detail::disjoin(a, b);
}
inline SymBool& operator&=(SymBool& a, SymBool b) { return a = a & b; }
inline SymBool& operator|=(SymBool& a, SymBool b) { return a = a | b; }

std::string toString(SymBool condition);

}  // namespace metatrace
