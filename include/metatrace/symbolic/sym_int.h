#pragma once

#include "metatrace/symbolic/sym_bool.h"

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace metatrace {

class SymInt;

namespace detail {
uint64_t box(int64_t value);
std::optional<int64_t> unbox(const Node* node);
SymInt add(SymInt a, SymInt b);
SymInt subtract(SymInt a, SymInt b);
SymInt multiply(SymInt a, SymInt b);
SymBool atLeast(SymInt a, SymInt b, bool strictly);
SymBool equal(SymInt a, SymInt b);
}  // namespace detail

/// A 64-bit integer or a formula over the symbols of one ShapeEnv, in one trivially copyable word.
///
/// The word is either a 63-bit integer shifted left, or a tagged pointer to an immutable node that its environment
/// stores once. Arithmetic is on unbounded integers and division rounds down. A constant or coefficient beyond 64 bits
/// throws ShapeError, and mixing two environments throws InputError. The environment must outlive the value.
class SymInt {
public:
  constexpr SymInt() = default;
  template <std::integral Int>
  requires(!std::same_as<Int, bool>) SymInt(Int value) {
    int64_t doubled = 0;
    bits_ = __builtin_mul_overflow(value, 2, &doubled) ? detail::box(static_cast<int64_t>(value))
                                                       : static_cast<uint64_t>(doubled);
  }
  explicit SymInt(const detail::Node* node) : bits_(reinterpret_cast<uintptr_t>(node) | 1) {}

  /// The value, if this is a literal integer. A formula that facts pin to one value is not.
  std::optional<int64_t> constant() const { return isInline() ? inlineValue() : detail::unbox(node()); }
  bool isConstant() const { return constant().has_value(); }
  /// Identity of handles, which implies equality but does not follow from it. `a == b` is the question of value.
  bool isSameAs(SymInt other) const { return bits_ == other.bits_; }

  bool isInline() const { return (bits_ & 1) == 0; }
  int64_t inlineValue() const { return static_cast<int64_t>(bits_) >> 1; }
  /// Null for an inline integer.
  const detail::Node* node() const { return isInline() ? nullptr : reinterpret_cast<const detail::Node*>(bits_ - 1); }

private:
  uint64_t bits_ = 0;
};

inline SymInt operator+(SymInt a, SymInt b) {
  return a.isInline() && b.isInline() ? SymInt(a.inlineValue() + b.inlineValue()) : detail::add(a, b);
}
inline SymInt operator-(SymInt a, SymInt b) {
  return a.isInline() && b.isInline() ? SymInt(a.inlineValue() - b.inlineValue()) : detail::subtract(a, b);
}
inline SymInt operator*(SymInt a, SymInt b) {
  int64_t product = 0;
  if (a.isInline() && b.isInline() && !__builtin_mul_overflow(a.inlineValue(), b.inlineValue(), &product))
    return product;
  return detail::multiply(a, b);
}
inline SymInt operator-(SymInt a) { return SymInt() - a; }
inline SymInt& operator+=(SymInt& a, SymInt b) { return a = a + b; }
inline SymInt& operator-=(SymInt& a, SymInt b) { return a = a - b; }
inline SymInt& operator*=(SymInt& a, SymInt b) { return a = a * b; }

inline SymBool operator>=(SymInt a, SymInt b) {
  return a.isInline() && b.isInline() ? SymBool(a.inlineValue() >= b.inlineValue()) : detail::atLeast(a, b, false);
}
inline SymBool operator>(SymInt a, SymInt b) {
  return a.isInline() && b.isInline() ? SymBool(a.inlineValue() > b.inlineValue()) : detail::atLeast(a, b, true);
}
inline SymBool operator<=(SymInt a, SymInt b) { return b >= a; }
inline SymBool operator<(SymInt a, SymInt b) { return b > a; }
inline SymBool operator==(SymInt a, SymInt b) {
  if (a.isSameAs(b)) return true;
  return a.isInline() && b.isInline() ? SymBool(false) : detail::equal(a, b);
}
inline SymBool operator!=(SymInt a, SymInt b) { return !(a == b); }

/// Python's `//` and `%`. A literal zero divisor throws ShapeError. A symbolic one is taken to be nonzero, so the
/// caller requires that first.
SymInt floorDiv(SymInt numerator, SymInt divisor);
SymInt mod(SymInt numerator, SymInt divisor);
SymInt ceilDiv(SymInt numerator, SymInt divisor);

SymInt min(SymInt a, SymInt b);
SymInt max(SymInt a, SymInt b);
SymInt abs(SymInt a);
/// `whenTrue if condition else whenFalse`.
SymInt select(SymBool condition, SymInt whenTrue, SymInt whenFalse);
/// `base` to a power of at least 0.
SymInt pow(SymInt base, int64_t exponent);

/// Takes time n log n, where a loop over `+` is quadratic in the number of symbols.
SymInt sum(std::span<const SymInt> terms);
inline SymInt product(std::span<const SymInt> factors) {
  SymInt result = 1;
  for (size_t i = factors.size(); i-- > 0;) result *= factors[i];
  return result;
}

/// A Python expression. Past 1,000 characters, subexpressions are named in a trailing `where d0 = ...`.
std::string toString(SymInt value);

}  // namespace metatrace
