// Z3 checks every rewrite rule twice: as an identity, and in instances that the engine itself rewrites or proves.

#include "metatrace/symbolic/parser.h"
#include "test_env.h"
#include "z3_reader.h"

#include <doctest/doctest.h>

namespace metatrace::test {
namespace {

/// The ranges of `testEnv`.
const std::string kRanges = "s0 >= 1 and s1 >= 1 and s2 >= 1 and h >= 0 and w >= 0 and n >= 0 and k >= 0 and k <= 7";

/// Z3 cannot decide arithmetic in which unknowns multiply or divide each other. So in an identity each capital letter
/// is a parameter, tried at each of these values that the side condition allows. Small letters range over all integers.
constexpr int kParameterValues[] = {-3, -1, 0, 1, 2, 3, 4};

struct Identity {
  std::string rule, claim, given = {};
};

std::string withValue(const std::string& text, char parameter, int value) {
  std::string result;
  for (const char c : text) result += c == parameter ? "(" + std::to_string(value) + ")" : std::string(1, c);
  return result;
}

/// Fails also if the side condition can never be met.
bool holdsAtEveryParameter(const Identity& identity) {
  std::vector<Identity> instances{identity};
  for (char parameter = 'A'; parameter <= 'Z'; ++parameter) {
    if (identity.claim.find(parameter) == std::string::npos && identity.given.find(parameter) == std::string::npos)
      continue;
    std::vector<Identity> next;
    for (const Identity& open : instances)
      for (const int value : kParameterValues)
        next.push_back({{}, withValue(open.claim, parameter, value), withValue(open.given, parameter, value)});
    instances = std::move(next);
  }
  bool isEverMet = false;
  for (const Identity& instance : instances) {
    if (checkWithZ3(instance.claim, instance.given) != Verdict::Holds) return false;
    isEverMet = isEverMet || checkWithZ3("False", instance.given) == Verdict::Fails;
  }
  return isEverMet;
}

TEST_CASE("Z3 accepts the identity behind every rule") {
  const Identity identities[] = {
      // division.cpp
      {"negative divisor", "x // D == (-x) // (-D) and x % D == -((-x) % (-D))", "D < 0"},
      {"splitMultiples", "(D*q + r) // D == q + r // D", "D != 0"},
      {"quotientFromRange", "x // D == q and x % D == x - q*D", "q*D <= x and x < (q + 1)*D"},
      {"cancelContent", "(G*p + c) // (G*E) == (p + c // G) // E", "G > 0 and E > 0"},
      {"mergeNestedDiv", "(x // A + r) // B == (x + A*r) // (A*B)", "A > 0 and B > 0"},
      {"flipSign", "(-x) // D == -((x + D - 1) // D)", "D > 0"},
      {"roundByCongruence", "(x + j) // (G*E) == x // (G*E)", "G > 0 and E > 0 and -(x % G) <= j and j < G - x % G"},
      {"reduceModulo, coefficients", "((C + D)*p + r) % D == (C*p + r) % D", "D > 0"},
      {"reduceModulo, remainders", "(C*(y % M) + r) % D == (C*y + r) % D", "D > 0 and M > 0 and (C*M) % D == 0"},
      {"moduloConstant, congruence", "(G*D*p + r) % D == r % D", "D > 0"},
      {"moduloConstant, content", "(G*p + c) % (G*E) == G*((p + c // G) % E) + c % G", "G > 0 and E > 0"},
      {"isProperRemainder", "(q*D + r) // D == q and (q*D + r) % D == r", "D != 0 and (r == 0 or 0 <= r and r < D)"},
      {"cancelCommonFactor", "(K*x) // (K*D) == x // D and (K*x) % (K*D) == K*(x % D)", "K != 0 and D != 0"},
      {"ceilDiv", "ceil(x / D) == -((-x) // D) and (D < 0 or ceil(x / D) == (x + D - 1) // D)", "D != 0"},
      // choice.cpp
      {"flatten, max", "max(C*max(a, b) + r, z) == max(C*a + r, C*b + r, z)", "C > 0"},
      {"flatten, min", "min(C*min(a, b) + r, z) == min(C*a + r, C*b + r, z)", "C > 0"},
      {"flatten, max through min", "max(C*min(a, b) + r, z) == max(C*a + r, C*b + r, z)", "C < 0"},
      {"flatten, min through max", "min(C*max(a, b) + r, z) == min(C*a + r, C*b + r, z)", "C < 0"},
      {"chooseExtremum", "max(a, b, z) == max(a, z) and min(a, b, z) == min(b, z)", "a >= b"},
      {"abs", "abs(a) == max(a, -a)"},
      // polynomial.cpp
      {"absorbRemainder", "x % D == x - D*(x // D)", "D != 0"},
      // conditions.cpp
      {"dropPositiveFactor", "(f*p >= 0) == (p >= 0) and (f*p >= 1) == (p >= 1) and (f*p == 0) == (p == 0)", "f >= 1"},
      {"undoDivision", "(x // D >= c) == (x >= c*D) and (x // D <= c) == (x <= c*D + D - 1)", "D > 0"},
      {"compare, positive scale", "(S*p >= t) == (p >= -((-t) // S)) and (S*p <= t) == (p <= t // S)", "S > 0"},
      {"compare, negative scale", "(S*p <= t) == (p >= -((-t) // S)) and (S*p >= t) == (p <= t // S)", "S < 0"},
      {"compare, equality", "(S*p == t) == (t % S == 0 and p == t // S)", "S != 0"},
      {"negate", "(not x >= c) == (x <= c - 1) and (not (x > 0 and y > 0)) == (not x > 0 or not y > 0)"},
      // shape_env.cpp and learning.cpp
      {"plainer, extrema", "(min(a, b) >= c) == (a >= c and b >= c) and (max(a, b) <= c) == (a <= c and b <= c)"},
      {"plainer, sign", "((-x) % D == 0) == (x % D == 0)", "D > 0"},
      {"plainer, edges", "(x != c) == (x > c) and (x <= c) == (x == c)", "x >= c"},
      {"absorbCongruence", "p == M*(p // M) + r", "M > 0 and p % M == r"},
      {"passCongruenceInwards", "x % (D*M) == D*((x // D) % M) + x % D", "D > 0 and M > 0"},
      // floats.cpp, over the rationals
      {"exactRatio, sums", "x / A + y / B == (x*B + y*A) / (A*B)", "A > 0 and B > 0"},
      {"exactRatio, products", "(x / A)*(C / B) == (x*C) / (A*B)", "A > 0 and B > 0"},
      {"exactRatio, quotients", "(x / A) / (C / B) == (x*B) / (C*A)", "A > 0 and B > 0 and C != 0"},
      {"floatComparison", "(x / A < y / B) == (x*B < y*A) and (x / A == y / B) == (x*B == y*A)", "A > 0 and B > 0"},
      {"roundRatio", "floor(x / D) == x // D and (x < 0 or D < 0 or trunc(x / D) == x // D)", "D != 0"},
      {"ratioForRounding: an error below 1/D crosses no integer", "floor(x / D + e / (1024*D)) == x // D",
       "D > 0 and x % D != 0 and abs(e) < 1024"},
      // inequalities.cpp
      {"hasOnlyPositiveShiftedTerms", "c*p*q + d*p + e >= 0", "min(c, d, e) >= 0 and p >= 0 and q >= 0"},
      {"throughInterval, rising", "s*a + r >= 0", "s >= 0 and a >= lo and s*lo + r >= 0"},
      {"throughInterval, falling", "s*a + r >= 0", "s <= 0 and a <= hi and s*hi + r >= 0"},
      {"throughInterval, both ends", "S*a + r >= 0", "lo <= a and a <= hi and S*lo + r >= 0 and S*hi + r >= 0"},
      {"throughQuotient", "S*(x // D) + r >= 0", "D > 0 and S*m >= S*(x % D) and S*(x - m) + D*r + D - 1 >= 0"},
      {"throughRemainder", "0 <= x % D and x % D < D and (x < 0 or x % D <= x)", "D > 0"},
      {"throughExtremum, any", "s*max(a, b) + r >= 0 and -s*min(-a, b) + r >= 0", "s >= 0 and s*a + r >= 0"},
      {"throughExtremum and select, all", "s*(a if c > 0 else b) + r >= 0", "s*a + r >= 0 and s*b + r >= 0"},
      {"followsFromRelation", "p >= 0", "C > 0 and K >= 0 and f >= 0 and m >= 0 and C*p + C - 1 - K*m*f >= 0"},
      {"clearExactQuotient", "(S*(x // D) + r == 0) == (S*(x - x % D) + D*r == 0)", "D != 0"},
  };
  for (const Identity& identity : identities) {
    CAPTURE(identity.rule);
    CHECK(holdsAtEveryParameter(identity));
  }
}

TEST_CASE("Z3 rejects false identities") {
  CHECK(checkWithZ3("(x + y) // 2 == x // 2 + y // 2", "") == Verdict::Fails);
  CHECK(checkWithZ3("(x // 2) // (-3) == x // (-6)", "") == Verdict::Fails);
  CHECK(checkWithZ3("trunc(x / 2) == x // 2", "") == Verdict::Fails);
  CHECK(checkWithZ3("x // y <= x", "y >= 1", 8) == Verdict::Fails);
  CHECK(checkWithZ3("7 // (-2) == -4 and 7 % (-2) == -1 and (-7) % 2 == 1", "") == Verdict::Holds);
  CHECK(!holdsAtEveryParameter({"no side condition", "(-x) // D == -((x + D - 1) // D)", "D != 0"}));
  CHECK(!holdsAtEveryParameter({"never applies", "x // D == 0", "D > 0 and D < 0"}));
}

struct Instance {
  std::string rule, input, given = {};
  /// Where symbols divide each other, Z3 tries magnitudes up to this.
  int bound = 0;
};

std::string withRanges(const Instance& instance) {
  return instance.given.empty() ? kRanges : kRanges + " and " + instance.given;
}

TEST_CASE("Z3 agrees with what the engine rewrites") {
  const Instance instances[] = {
      {"negative divisor", "(x + 1) // (-3)"},
      {"negative divisor", "(x + 1) % (-3)"},
      {"splitMultiples", "(8*x + 3*y - 9) // 4"},
      {"quotientFromRange", "(k + 8*x + 16) // 8"},
      {"quotientFromRange", "(k + 16) % 8"},
      {"cancelContent", "(6*x + 5) // 4"},
      {"cancelContent", "(2*x - 4*y - 3) // 6"},
      {"mergeNestedDiv", "((x + 1) // 2 + 1) // 2"},
      {"mergeNestedDiv", "(x // 3 - y + 1) // 2"},
      {"flipSign", "(2 - x) // 5"},
      {"roundByCongruence", "(x + 3) // 4", "x % 4 == 0"},
      {"roundByCongruence", "(x + 3) // 4", "x % 4 == 2"},
      {"roundByCongruence", "(x + 4) // 6", "x % 3 == 1"},
      {"reduceModulo, coefficients", "(7*x + 5*y - 1) % 4"},
      {"reduceModulo, remainders", "(2*(x % 6) + y) % 4"},
      {"moduloConstant, congruence", "(x + 2) % 3", "x % 6 == 5"},
      {"moduloConstant, content", "(2*x + 3) % 6"},
      {"isProperRemainder", "(x*s0 + x) // (s0 + 1)", "", 6},
      {"isProperRemainder", "(x*s0 + s0 - 1) // s0", "", 6},
      {"isProperRemainder", "(x*s0 + s0 - 1) % s0", "", 6},
      {"cancelCommonFactor", "(2*x*s0) // (4*s0)", "", 6},
      {"cancelCommonFactor", "(x*y) % (3*y)", "y != 0", 6},
      {"cancelCommonFactor", "(x*s0 + x) // (2*s0 + 2)", "", 6},
      {"withEqualities", "(h // 4) // (h // 16)", "h >= 16 and (h // 4) % 4 == 0", 64},
      {"passCongruenceInwards", "(x + 12) // 16", "x % 4 == 0 and (-(x // 4)) % 4 <= 0"},
      {"flatten, max", "max(2*max(x, y) + 1, z)"},
      {"flatten, min", "min(min(x, 5) - y, 0)"},
      {"flatten, max through min", "max(3 - min(x, y), z)"},
      {"flatten, min through max", "min(z - 2*max(x, y), 4)"},
      {"chooseExtremum", "max(max(x, y), x + h)"},
      {"abs", "abs(x - 2)"},
      {"select", "x if h + s0 > 0 else y"},
      {"absorbRemainder", "x + (4 - x % 4) % 4"},
      {"absorbRemainder", "2*x - 2*(x % 3)"},
      {"absorbRemainder", "s0*(x // s0) + x % s0", "", 6},
      {"dropPositiveFactor", "s0*x > s0*y"},
      {"dropPositiveFactor", "s0*x == 0"},
      {"undoDivision", "(x + 1) // 4 >= -2"},
      {"undoDivision", "x // 4 < 3"},
      {"undoExtremum, an operand", "min(x, y) == x"},
      {"undoExtremum, an operand", "max(x, y) != y"},
      {"undoExtremum, an operand", "x == min(x, 9)"},
      {"undoExtremum, a constant", "min(x + y, 9) == 2"},
      {"undoExtremum, a constant", "max(x, 2) != 5"},
      {"undoExtremum, its own constant", "min(x, 9) == 9"},
      {"undoExtremum, its own constant", "max(x, 2) == 2"},
      {"impliesByBound", "x <= 9 or x == 1 or y > 0 or x <= 3"},
      {"impliesByBound", "x >= 4 and x != 1 and x >= 2"},
      {"compare, positive scale", "4*x + 6*y + 1 >= -4"},
      {"compare, negative scale", "7 - 3*x >= 0"},
      {"compare, equality", "4*x + 2 == 6*y + 1"},
      {"compare, equality", "2 - 4*x == 6*y"},
      {"negate", "not (x >= 1 and (y == 2 or z < 0))"},
      {"join", "x > 1 or y > 1 or x <= 1"},
      {"exactRatio, sums", "floor(x*0.25 + y*0.5 - 0.75)"},
      {"exactRatio, products", "ceil(x*1.5*0.5)"},
      {"exactRatio, quotients", "floor(x / 4.0 + 0.5)"},
      {"floatComparison", "x*0.75 <= y*0.5 + 1.0"},
      {"roundRatio", "trunc(h*2.5)"},
      {"ratioForRounding", "ceil((x - 1) / 3)"},
      {"ratioForRounding", "floor(x*0.5 / (-1.5))"},
  };
  for (const Instance& instance : instances) {
    const ShapeEnv env = testEnv(instance.given);
    const std::string output = toString(parseExpression(instance.input, [&](auto name) { return env.parse(name); }));
    INFO(instance.rule, ": ", instance.input, " became ", output);
    CHECK(output != instance.input);
    CHECK(checkWithZ3("(" + instance.input + ") == (" + output + ")", withRanges(instance), instance.bound) ==
          Verdict::Holds);
  }
}

TEST_CASE("Z3 agrees with what the engine proves") {
  const Instance instances[] = {
      {"hasOnlyPositiveShiftedTerms", "h*w + 3 >= 2*h + 2*w", "h >= 3 and w >= 3"},
      {"throughInterval, rising", "(s0 - 1)*h*k + 7*s1 >= k"},
      {"throughInterval, falling", "k*h <= 7*h"},
      {"throughInterval, both ends", "k*x + 28 >= 0", "x >= -4"},
      {"throughQuotient", "3*(x // 3) + 2 >= x"},
      {"throughQuotient", "x // 2 + (x + 1) // 2 <= x"},
      {"throughQuotient", "s0*(h // s0) <= h", "", 6},
      {"throughRemainder", "h % 5 <= h"},
      {"throughRemainder", "x % s0 < s0", "", 6},
      {"throughExtremum, any", "max(x, y) >= min(x, z)"},
      {"throughExtremum, all", "min(x + 1, x + h) >= x"},
      {"select", "(x + 1 if y > 0 else x + s0) > x"},
      {"followsFromRelation", "x < z", "2*x < 2*y and y <= z"},
      {"followsFromRelation", "x*h <= y*h", "x <= y"},
      {"clearExactQuotient", "4*(x // 4) + 1 == x", "x % 4 == 1"},
  };
  for (const Instance& instance : instances) {
    INFO(instance.rule, ": ", instance.input);
    const ShapeEnv env = testEnv(instance.given);
    CHECK(env.proves(env.parseCondition(instance.input)));
    CHECK(checkWithZ3(instance.input, withRanges(instance), instance.bound) == Verdict::Holds);
  }
}

}  // namespace
}  // namespace metatrace::test
