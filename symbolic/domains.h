#pragma once

// The two abstract values that every integer node caches: an interval and a congruence.

#include <algorithm>
#include <cstdint>

namespace metatrace::detail {

using Wide = __int128;

inline bool fits(Wide value) { return value >= INT64_MIN && value <= INT64_MAX; }
inline Wide magnitude(Wide value) { return value < 0 ? -value : value; }

inline Wide floorQuotient(Wide a, Wide b) {
  Wide quotient = a / b;
  return a % b != 0 && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}
inline Wide floorRemainder(Wide a, Wide b) { return a - b * floorQuotient(a, b); }

Wide gcd(Wide a, Wide b);

/// Inclusive bounds. A finite bound is at most 2**63 in magnitude, so that products fit; one beyond that widens.
struct Interval {
  static constexpr Wide kInfinity = Wide(1) << 100;

  Wide lo = -kInfinity;
  Wide hi = kInfinity;

  /// The narrowest representable interval that holds [lo, hi].
  static Interval covering(Wide lo, Wide hi);
  static Interval point(int64_t value) { return {value, value}; }

  bool hasLo() const { return lo > -kInfinity; }
  bool hasHi() const { return hi < kInfinity; }
  bool isPoint() const { return lo == hi && lo > INT64_MIN && lo < INT64_MAX; }
  bool contains(Wide value) const { return lo <= value && value <= hi; }
  bool operator==(const Interval&) const = default;
};

Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);
Interval power(Interval base, int64_t exponent);
/// Both take the divisor to be nonzero.
Interval floorDiv(Interval a, Interval b);
Interval mod(Interval a, Interval b);
inline Interval intersect(Interval a, Interval b) { return {std::max(a.lo, b.lo), std::min(a.hi, b.hi)}; }
inline Interval hull(Interval a, Interval b) { return {std::min(a.lo, b.lo), std::max(a.hi, b.hi)}; }

/// The integers `modulus * k + remainder`. Modulus 1 says nothing, and modulus 0 names one value.
struct Congruence {
  int64_t modulus = 1;
  int64_t remainder = 0;

  /// Reduces the remainder, and says nothing if the modulus does not fit.
  static Congruence of(Wide modulus, Wide remainder);
  static Congruence point(int64_t value) { return {0, value}; }

  bool contains(Wide value) const { return modulus == 0 ? value == remainder : (value - remainder) % modulus == 0; }
};

Congruence operator+(Congruence a, Congruence b);
Congruence operator*(Congruence a, Congruence b);
Congruence floorDiv(Congruence a, Congruence b);
Congruence mod(Congruence a, Congruence b);
/// Holds every value that is in both.
Congruence intersect(Congruence a, Congruence b);
Congruence hull(Congruence a, Congruence b);

/// Moves each bound inwards to the nearest value of the congruence.
Interval tighten(Interval interval, Congruence congruence);

}  // namespace metatrace::detail
