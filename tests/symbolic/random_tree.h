#pragma once

// Random formulas as plain trees, with an evaluator that shares no code with the engine.

#include "metatrace/symbolic/shape_env.h"
#include "support/seeds.h"

#include <array>

namespace metatrace::test {

constexpr size_t kSymbolCount = 4;
constexpr const char* kSymbolNames[kSymbolCount] = {"a", "b", "c", "u"};
using Point = std::array<int64_t, kSymbolCount>;
using Symbols = std::array<SymInt, kSymbolCount>;

// clang-format off
enum class Op : uint8_t {
  Integer, Symbol, Add, Subtract, Multiply, FloorDiv, Mod, CeilDiv, Min, Max, Abs, Select, Floor, Ceil, Trunc, Round,
  Less, AtMost, Equal, NotEqual, And, Or, Not, RealLess, RealAtMost, RealEqual,
  Real, ToReal, RealAdd, RealSubtract, RealMultiply, RealDivide, RealMin, RealMax, Sqrt, Float32,
};
// clang-format on

struct Tree {
  Op op = Op::Integer;
  std::vector<Tree> children = {};
  /// A literal, or the index of a symbol.
  int64_t integer = 0;
  double real = 0;
};

inline Tree literal(int64_t value) { return {Op::Integer, {}, value}; }

/// A condition is the integer 0 or 1.
struct Value {
  __int128 integer = 0;
  double real = 0;
};

/// Empty after a division by zero, an integer beyond 64 bits, or a conversion to float of one beyond 31 bits.
std::optional<Value> valueAt(const Tree& tree, const Point& point);
/// Whether every subtree has a value, those that Python would skip included.
bool isDefinedThroughout(const Tree& tree, const Point& point);
std::string textOf(const Tree& tree);
SymScalar build(const Tree& tree, const Symbols& symbols);

/// Reuses its earlier subtrees, since most rules apply only where parts of a formula agree.
class TreeMaker {
public:
  TreeMaker(Random& random, bool usesHugeLiterals) : random_(random), usesHugeLiterals_(usesHugeLiterals) {}

  Tree symbol();
  Tree integer(int depth);
  Tree condition(int depth);
  Tree real(int depth);

private:
  Tree constant();
  Tree divisor(int depth);
  Tree compound(int depth);

  Random& random_;
  bool usesHugeLiterals_;
  std::vector<Tree> earlier_;
};

}  // namespace metatrace::test
