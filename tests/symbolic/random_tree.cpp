#include "random_tree.h"

#include <cmath>

namespace metatrace::test {
namespace {

using Wide = __int128;
using Result = std::optional<Value>;

Result ofInteger(Wide value) { return value < INT64_MIN || value > INT64_MAX ? Result() : Value{value}; }
Result ofReal(double value) { return std::isfinite(value) ? Value{0, value} : Result(); }
Result ofWhole(double value) { return std::fabs(value) < 1e18 ? Value{static_cast<Wide>(value)} : Result(); }

Wide remainderOf(Wide a, Wide b) { return (a % b + b) % b; }
Wide quotientOf(Wide a, Wide b) { return (a - remainderOf(a, b)) / b; }

Result applyOp(Op op, Value x, Value y) {
  const Wide a = x.integer;
  const Wide b = y.integer;
  switch (op) {
  case Op::Add: return ofInteger(a + b);
  case Op::Subtract: return ofInteger(a - b);
  case Op::Multiply: return ofInteger(a * b);
  case Op::FloorDiv: return b == 0 ? Result() : ofInteger(quotientOf(a, b));
  case Op::Mod: return b == 0 ? Result() : ofInteger(remainderOf(a, b));
  case Op::CeilDiv: return b == 0 ? Result() : ofInteger(quotientOf(a, b) + (a % b != 0 ? 1 : 0));
  case Op::Min: return a < b ? x : y;
  case Op::Max: return a < b ? y : x;
  case Op::Abs: return ofInteger(a < 0 ? -a : a);
  case Op::Floor: return ofWhole(std::floor(x.real));
  case Op::Ceil: return ofWhole(std::ceil(x.real));
  case Op::Trunc: return ofWhole(std::trunc(x.real));
  case Op::Round: return ofWhole(x.real - std::remainder(x.real, 1.0));
  case Op::Less: return Value{a < b};
  case Op::AtMost: return Value{a <= b};
  case Op::Equal: return Value{a == b};
  case Op::NotEqual: return Value{a != b};
  case Op::Not: return Value{a == 0};
  case Op::RealLess: return Value{x.real < y.real};
  case Op::RealAtMost: return Value{x.real <= y.real};
  case Op::RealEqual: return Value{x.real == y.real};
  case Op::ToReal: return a < INT32_MIN || a > INT32_MAX ? Result() : ofReal(static_cast<double>(a));
  case Op::RealAdd: return ofReal(x.real + y.real);
  case Op::RealSubtract: return ofReal(x.real - y.real);
  case Op::RealMultiply: return ofReal(x.real * y.real);
  case Op::RealDivide: return y.real == 0 ? Result() : ofReal(x.real / y.real);
  case Op::RealMin: return x.real < y.real ? x : y;
  case Op::RealMax: return x.real < y.real ? y : x;
  case Op::Sqrt: return ofReal(std::sqrt(x.real));
  case Op::Float32: return ofReal(static_cast<float>(x.real));
  default: return y;  // `and` and `or`, where the first operand did not settle it
  }
}

// clang-format off
/// By Op. Each `_` stands for the next child.
constexpr std::string_view kPatterns[] = {
    "", "", "(_ + _)", "(_ - _)", "(_*_)", "(_ // _)", "(_ % _)", "(-(-_ // _))", "min(_, _)", "max(_, _)", "abs(_)",
    "ite(_, _, _)", "floor(_)", "ceil(_)", "trunc(_)", "round(_)",
    "(_ < _)", "(_ <= _)", "(_ == _)", "(_ != _)", "(_ and _)", "(_ or _)", "(not _)", "(_ < _)", "(_ <= _)", "(_ == _)",
    "", "float(_)", "(_ + _)", "(_ - _)", "(_*_)", "(_ / _)", "min(_, _)", "max(_, _)", "sqrt(_)", "f32(_)",
};
// clang-format on

}  // namespace

std::optional<Value> valueAt(const Tree& tree, const Point& point) {
  if (tree.op == Op::Symbol) return Value{point[tree.integer]};
  if (tree.children.empty()) return Value{tree.integer, tree.real};
  const Result first = valueAt(tree.children[0], point);
  if (!first) return first;
  if (tree.op == Op::Select) return valueAt(tree.children[first->integer != 0 ? 1 : 2], point);
  if (tree.op == (first->integer != 0 ? Op::Or : Op::And)) return first;
  const Result second = tree.children.size() > 1 ? valueAt(tree.children[1], point) : Value();
  return second ? applyOp(tree.op, *first, *second) : second;
}

bool isDefinedThroughout(const Tree& tree, const Point& point) {
  for (const Tree& child : tree.children)
    if (!isDefinedThroughout(child, point)) return false;
  return valueAt(tree, point).has_value();
}

std::string textOf(const Tree& tree) {
  if (tree.op == Op::Symbol) return kSymbolNames[tree.integer];
  if (tree.children.empty()) return tree.op == Op::Real ? std::to_string(tree.real) : std::to_string(tree.integer);
  std::string text;
  size_t next = 0;
  for (const char c : kPatterns[static_cast<size_t>(tree.op)])
    text += c == '_' ? textOf(tree.children[next++]) : std::string(1, c);
  return text;
}

SymScalar build(const Tree& tree, const Symbols& symbols) {
  std::vector<SymScalar> parts;
  parts.reserve(tree.children.size());
  for (const Tree& child : tree.children) parts.push_back(build(child, symbols));
  auto n = [&](size_t index) { return std::get<SymInt>(parts[index]); };
  auto c = [&](size_t index) { return std::get<SymBool>(parts[index]); };
  auto x = [&](size_t index) { return std::get<SymFloat>(parts[index]); };
  switch (tree.op) {
  case Op::Integer: return SymInt(tree.integer);
  case Op::Symbol: return symbols[tree.integer];
  case Op::Add: return n(0) + n(1);
  case Op::Subtract: return n(0) - n(1);
  case Op::Multiply: return n(0) * n(1);
  case Op::FloorDiv: return floorDiv(n(0), n(1));
  case Op::Mod: return mod(n(0), n(1));
  case Op::CeilDiv: return ceilDiv(n(0), n(1));
  case Op::Min: return min(n(0), n(1));
  case Op::Max: return max(n(0), n(1));
  case Op::Abs: return abs(n(0));
  case Op::Select: return select(c(0), n(1), n(2));
  case Op::Floor: return floor(x(0));
  case Op::Ceil: return ceil(x(0));
  case Op::Trunc: return trunc(x(0));
  case Op::Round: return round(x(0));
  case Op::Less: return n(0) < n(1);
  case Op::AtMost: return n(0) <= n(1);
  case Op::Equal: return n(0) == n(1);
  case Op::NotEqual: return n(0) != n(1);
  case Op::And: return c(0) & c(1);
  case Op::Or: return c(0) | c(1);
  case Op::Not: return !c(0);
  case Op::RealLess: return x(0) < x(1);
  case Op::RealAtMost: return x(0) <= x(1);
  case Op::RealEqual: return x(0) == x(1);
  case Op::Real: return SymFloat(tree.real);
  case Op::ToReal: return toFloat(n(0));
  case Op::RealAdd: return x(0) + x(1);
  case Op::RealSubtract: return x(0) - x(1);
  case Op::RealMultiply: return x(0) * x(1);
  case Op::RealDivide: return x(0) / x(1);
  case Op::RealMin: return min(x(0), x(1));
  case Op::RealMax: return max(x(0), x(1));
  case Op::Sqrt: return sqrt(x(0));
  case Op::Float32: return f32(x(0));
  }
  return {};
}

Tree TreeMaker::symbol() { return {Op::Symbol, {}, random_.between(0, kSymbolCount - 1)}; }

Tree TreeMaker::constant() {
  if (usesHugeLiterals_ && random_.oneIn(3))
    return literal(random_.pick<int64_t>(
        {INT64_MAX, INT64_MAX - 1, INT64_MIN, -INT64_MAX, 1LL << 62, -(1LL << 62), (1LL << 62) - 1, 1LL << 32}));
  return literal(random_.pick<int64_t>({0, 1, 1, 2, 2, 3, 4, 4, 6, 7, 8, 12, -1, -1, -2, -3, -4}));
}

Tree TreeMaker::divisor(int depth) {
  if (random_.oneIn(3)) return integer(depth - 1);
  return random_.oneIn(4) ? constant() : literal(random_.pick<int64_t>({2, 2, 3, 4, 4, 6, 8}));
}

Tree TreeMaker::compound(int depth) {
  using enum Op;
  const Op op =
      random_.pick({Add,      Add,      Add, Add, Subtract, Subtract, Subtract, Multiply, Multiply, Multiply, FloorDiv,
                    FloorDiv, FloorDiv, Mod, Mod, CeilDiv,  Min,      Max,      Max,      Abs,      Select,   Floor});
  if (op == Floor) return {random_.pick({Floor, Ceil, Trunc, Round}), {real(depth)}};
  if (op == Select) return {op, {condition(depth - 1), integer(depth), integer(depth)}};
  if (op == Abs) return {op, {integer(depth)}};
  if (op == FloorDiv || op == Mod || op == CeilDiv) return {op, {integer(depth), divisor(depth)}};
  return {op, {integer(depth), random_.oneIn(4) ? constant() : integer(depth)}};
}

Tree TreeMaker::integer(int depth) {
  if (depth <= 0 || random_.oneIn(8)) return random_.oneIn(5) ? constant() : symbol();
  if (!earlier_.empty() && random_.oneIn(4)) return earlier_[random_.between(0, std::ssize(earlier_) - 1)];
  Tree tree = compound(depth - 1);
  if (depth <= 2 && textOf(tree).size() < 50) earlier_.push_back(tree);
  return tree;
}

Tree TreeMaker::condition(int depth) {
  using enum Op;
  if (depth > 0 && random_.oneIn(4)) return {random_.pick({And, Or}), {condition(depth - 1), condition(depth - 1)}};
  if (depth > 0 && random_.oneIn(10)) return {Not, {condition(depth)}};
  if (random_.oneIn(12)) return {random_.pick({RealLess, RealAtMost, RealEqual}), {real(depth), real(depth - 1)}};
  return {random_.pick({Less, AtMost, AtMost, Equal, NotEqual}),
          {integer(depth), random_.oneIn(3) ? constant() : integer(depth)}};
}

Tree TreeMaker::real(int depth) {
  using enum Op;
  if (depth <= 0 || random_.oneIn(4)) return {ToReal, {integer(depth)}};
  const Op op = random_.pick(
      {RealAdd, RealSubtract, RealMultiply, RealMultiply, RealDivide, RealDivide, RealMin, RealMax, Sqrt, Float32});
  if (op == Sqrt || op == Float32) return {op, {real(depth - 1)}};
  const Tree number{Real, {}, 0, random_.pick({0.5, 0.25, 1.0, 1.5, 2.0, 3.0, -2.0, -0.75, 0.1, 1.3, 0.0})};
  Tree tree{op, {real(depth - 1), random_.oneIn(3) ? real(depth - 1) : number}};
  if (random_.oneIn(4)) std::swap(tree.children[0], tree.children[1]);
  return tree;
}

}  // namespace metatrace::test
