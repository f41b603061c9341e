#include "domains.h"

#include <numeric>

namespace metatrace::detail {
namespace {

constexpr Wide kInfinity = Interval::kInfinity;
constexpr Wide kLargestBound = Wide(1) << 63;

bool isInfinite(Wide bound) { return magnitude(bound) >= kInfinity; }

Wide times(Wide a, Wide b) {
  if (a == 0 || b == 0) return 0;
  if (isInfinite(a) || isInfinite(b)) return (a < 0) == (b < 0) ? kInfinity : -kInfinity;
  return a * b;
}

/// For a positive divisor.
Wide over(Wide a, Wide b) { return isInfinite(a) ? a : floorQuotient(a, b); }

Interval negated(Interval a) { return {-a.hi, -a.lo}; }

}  // namespace

Wide gcd(Wide a, Wide b) {
  a = magnitude(a);
  b = magnitude(b);
  while (b != 0 && (!fits(a) || !fits(b))) {
    a %= b;
    std::swap(a, b);
  }
  return b == 0 ? a : std::gcd(static_cast<int64_t>(a), static_cast<int64_t>(b));
}

Interval Interval::covering(Wide lo, Wide hi) {
  return {lo < -kLargestBound ? -kInfinity : std::min(lo, kLargestBound),
          hi > kLargestBound ? kInfinity : std::max(hi, -kLargestBound)};
}

Interval operator+(Interval a, Interval b) { return Interval::covering(a.lo + b.lo, a.hi + b.hi); }

Interval operator*(Interval a, Interval b) {
  if (a.lo >= 0 && b.lo >= 0) return Interval::covering(a.lo * b.lo, times(a.hi, b.hi));
  auto [lo, hi] = std::minmax({times(a.lo, b.lo), times(a.lo, b.hi), times(a.hi, b.lo), times(a.hi, b.hi)});
  return Interval::covering(lo, hi);
}

Interval power(Interval base, int64_t exponent) {
  if (exponent % 2 == 0 && base.lo < 0) base = {std::max<Wide>(-base.hi, 0), std::max(-base.lo, base.hi)};
  Interval result = base;
  for (int64_t i = 1; i < exponent; ++i) result = result * base;
  return result;
}

Interval floorDiv(Interval a, Interval b) {
  if (b.lo < 0 && b.hi <= 0) return floorDiv(negated(a), negated(b));
  if (b.lo < 0) {
    Wide largest = std::max(magnitude(a.lo), magnitude(a.hi));
    return Interval::covering(-largest, largest);
  }
  Wide least = std::max<Wide>(b.lo, 1);
  Wide most = std::max(b.hi, least);
  return Interval::covering(over(a.lo, a.lo < 0 ? least : most), over(a.hi, a.hi < 0 ? most : least));
}

Interval mod(Interval a, Interval b) {
  Interval result = Interval::covering(std::min<Wide>(b.lo + 1, 0), std::max<Wide>(b.hi - 1, 0));
  if (a.lo >= 0 && b.lo >= 0) result.hi = std::min(result.hi, a.hi);
  return result;
}

Congruence Congruence::of(Wide modulus, Wide remainder) {
  modulus = magnitude(modulus);
  if (modulus == 1) return {};
  if (modulus != 0) remainder = floorRemainder(remainder, modulus);
  if (!fits(modulus) || !fits(remainder)) return {};
  return {static_cast<int64_t>(modulus), static_cast<int64_t>(remainder)};
}

Congruence operator+(Congruence a, Congruence b) {
  return Congruence::of(gcd(a.modulus, b.modulus), Wide(a.remainder) + b.remainder);
}

Congruence operator*(Congruence a, Congruence b) {
  Wide crossed = gcd(Wide(a.modulus) * b.remainder, Wide(b.modulus) * a.remainder);
  return Congruence::of(gcd(Wide(a.modulus) * b.modulus, crossed), Wide(a.remainder) * b.remainder);
}

Congruence floorDiv(Congruence a, Congruence b) {
  if (b.modulus != 0 || b.remainder <= 0 || a.modulus % b.remainder != 0) return {};
  return Congruence::of(a.modulus / b.remainder, floorQuotient(a.remainder, b.remainder));
}

Congruence mod(Congruence a, Congruence b) {
  return Congruence::of(gcd(a.modulus, gcd(b.modulus, b.remainder)), a.remainder);
}

Congruence intersect(Congruence a, Congruence b) {
  if (a.modulus == 0 || b.modulus == 1) return a;
  if (b.modulus == 0 || a.modulus == 1) return b;
  if (a.modulus < b.modulus) std::swap(a, b);
  constexpr Wide kMostTries = 64;
  Wide steps = b.modulus / gcd(a.modulus, b.modulus);
  for (Wide k = 0; k < std::min(steps, kMostTries) && fits(steps * a.modulus); ++k)
    if (b.contains(a.remainder + k * a.modulus)) return Congruence::of(steps * a.modulus, a.remainder + k * a.modulus);
  return a;
}

Congruence hull(Congruence a, Congruence b) {
  return Congruence::of(gcd(gcd(a.modulus, b.modulus), Wide(a.remainder) - b.remainder), a.remainder);
}

Interval tighten(Interval interval, Congruence congruence) {
  if (congruence.modulus == 0) return Interval::point(congruence.remainder);
  if (congruence.modulus == 1) return interval;
  if (interval.hasLo()) interval.lo += floorRemainder(congruence.remainder - interval.lo, congruence.modulus);
  if (interval.hasHi()) interval.hi -= floorRemainder(interval.hi - congruence.remainder, congruence.modulus);
  return Interval::covering(interval.lo, interval.hi);
}

}  // namespace metatrace::detail
