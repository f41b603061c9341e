#pragma once

// The nodes behind SymInt, SymBool and SymFloat. Each is immutable and stored once, so identity is one compare.
//
// An integer is in polynomial normal form. An *atom* is a symbol or an operation that polynomials cannot express.
// A *monomial* is an atom, or a Product of atoms. A Sum is monomials with coefficients, plus a constant. Both are
// sorted by order of creation. `3*s0*(s1 // 2) + 1` is
//
//   Sum{value: 1, operands: [{3, Product{operands: [{1, s0}, {1, FloorDiv{operands: [s1, 2]}}]}}]}

#include "domains.h"
#include "metatrace/symbolic/shape_env.h"

#include <llvm/ADT/ArrayRef.h>

#include <bit>

namespace metatrace::detail {

enum class Kind : uint8_t {
  // Integers. A Constant is too large to be inline, and belongs to no environment.
  Constant,
  Sum,
  Product,
  // Atoms. A Group is a parenthesised polynomial that was too large to multiply out.
  Symbol,
  FloorDiv,
  Mod,
  Min,
  Max,
  Select,
  Group,
  Floor,
  Ceil,
  Trunc,
  Round,
  // Conditions. The first four compare operand 0 with `value`. That operand has no constant term, coprime coefficients
  // and a positive first one, so every comparison of one quantity shares it.
  AtLeast,
  AtMost,
  Equal,
  NotEqual,
  And,
  Or,
  FloatLess,
  FloatAtMost,
  FloatEqual,
  Not,
  // Floats. A DataFloat is known only at run time; its operand is the symbol that names it.
  ToFloat,
  DataFloat,
  FloatAdd,
  FloatSubtract,
  FloatMultiply,
  FloatDivide,
  FloatPower,
  FloatMin,
  FloatMax,
  Sqrt,
  Float32,
};

inline bool isInteger(Kind kind) { return kind < Kind::AtLeast; }
inline bool isFloat(Kind kind) { return kind >= Kind::ToFloat; }
inline bool isCondition(Kind kind) { return !isInteger(kind) && !isFloat(kind); }
inline bool isComparison(Kind kind) { return kind >= Kind::AtLeast && kind <= Kind::NotEqual; }

/// In a Sum, a coefficient and a monomial. In a Product, a power and an atom. Elsewhere a node, or where that is null
/// a literal: an integer, or the bits of a double.
struct Operand {
  int64_t number;
  const Node* node;

  bool operator==(const Operand&) const = default;
};

/// What guards and facts say about one node. Scopes save and restore it.
struct Learned {
  Interval interval;
  Congruence congruence;
  /// For an atom: an equal and simpler formula.
  std::optional<SymInt> replacement;
  /// For a condition.
  Truth truth = Truth::Unknown;
};

/// A number computed from a node. It is undefined after a division by zero or an overflow.
struct Number {
  int64_t integer = 0;  // Or the bits of a double.
  bool isDefined = true;

  static Number undefined() { return {0, false}; }
  static Number ofReal(double value) { return {std::bit_cast<int64_t>(value)}; }
  double real() const { return std::bit_cast<double>(integer); }
};

struct Node {
  Context* context = nullptr;
  int64_t value = 0;  // A Constant, a Sum's constant term, a comparison's bound, or a Symbol's index.
  uint32_t id = 0;
  uint32_t hash = 0;
  uint32_t count = 0;
  uint16_t depth = 0;
  Kind kind = Kind::Constant;
  bool dependsOnData = false;

  // Caches, each stamped with the epoch of the facts that it was computed from.
  mutable uint32_t boundsEpoch = 0;
  mutable uint32_t exampleEpoch = 0;
  mutable uint32_t provedEpoch = 0;
  mutable uint32_t simplifiedEpoch = 0;
  mutable Truth proved = Truth::Unknown;
  mutable Number example;
  mutable Operand simplified{};
  mutable Congruence congruence;
  mutable Interval interval;
  mutable Learned learned;

  /// They follow the node in memory.
  llvm::ArrayRef<Operand> operands() const { return {reinterpret_cast<const Operand*>(this + 1), count}; }

  SymInt intAt(size_t index) const;
  SymFloat floatAt(size_t index) const;
  SymBool boolAt(size_t index) const { return SymBool(operands()[index].node); }
};

/// Null for a constant, inline or boxed.
inline const Node* formulaOf(SymInt value) {
  return value.isInline() || value.node()->kind == Kind::Constant ? nullptr : value.node();
}
/// The node, if the value is one of this kind.
inline const Node* nodeOfKind(SymInt value, Kind kind) {
  return !value.isInline() && value.node()->kind == kind ? value.node() : nullptr;
}
inline int64_t literalOf(SymInt constant) {
  return constant.isInline() ? constant.inlineValue() : constant.node()->value;
}

inline Operand operandOf(SymInt value) {
  return formulaOf(value) ? Operand{0, value.node()} : Operand{literalOf(value), nullptr};
}
inline Operand operandOf(SymBool value) { return {value.isTrue() ? 1 : 0, value.node()}; }
inline Operand operandOf(SymFloat value) {
  return {std::bit_cast<int64_t>(value.constant().value_or(0)), value.node()};
}
inline Operand operandOf(const SymScalar& value) {
  return std::visit([](auto scalar) { return operandOf(scalar); }, value);
}

inline SymInt intOf(Operand operand) { return operand.node ? SymInt(operand.node) : SymInt(operand.number); }
inline SymBool boolOf(Operand operand) { return operand.node ? SymBool(operand.node) : SymBool(operand.number != 0); }
inline SymFloat floatOf(Operand operand) {
  return operand.node ? SymFloat(operand.node) : SymFloat(std::bit_cast<double>(operand.number));
}

inline SymInt Node::intAt(size_t index) const { return intOf(operands()[index]); }
inline SymFloat Node::floatAt(size_t index) const { return floatOf(operands()[index]); }

/// Throws ShapeError unless the value fits in 64 bits.
int64_t narrow(Wide value);

}  // namespace metatrace::detail
