#include "metatrace/symbolic/c_printer.h"

#include "context.h"

#include <fmt/core.h>

#include <cmath>

namespace metatrace {

using detail::Kind;
using detail::Node;
using detail::Operand;

namespace {

constexpr std::string_view kIntegers = R"(#ifndef MT_UNDEFINED
#include <stdint.h>
#define MT_UNDEFINED INT64_MIN
#define MT_FUNCTION(name, fails, value) \
  static inline int64_t name(int64_t a, int64_t b) { \
    return a == MT_UNDEFINED || b == MT_UNDEFINED || (fails) ? MT_UNDEFINED : (value); \
  }
MT_FUNCTION(mt_add, b > 0 ? a > INT64_MAX - b : a < -INT64_MAX - b, a + b)
MT_FUNCTION(mt_mul, b != 0 && (a < 0 ? -a : a) > INT64_MAX / (b < 0 ? -b : b), a * b)
MT_FUNCTION(mt_div, b == 0, a / b - (a % b != 0 && (a < 0) != (b < 0)))
MT_FUNCTION(mt_mod, b == 0, a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0))
MT_FUNCTION(mt_min, 0, a < b ? a : b)
MT_FUNCTION(mt_max, 0, a > b ? a : b)
MT_FUNCTION(mt_ge, 0, a >= b)
MT_FUNCTION(mt_le, 0, a <= b)
MT_FUNCTION(mt_eq, 0, a == b)
MT_FUNCTION(mt_ne, 0, a != b)
static inline int64_t mt_and(int64_t a, int64_t b) { return a == 1 ? b : a; }
static inline int64_t mt_or(int64_t a, int64_t b) { return a == 0 ? b : a; }
static inline int64_t mt_if(int64_t c, int64_t a, int64_t b) { return c == 1 ? a : c == 0 ? b : c; }
#endif
)";

constexpr std::string_view kFloats = R"(#ifndef MT_FLOATS
#define MT_FLOATS /* An undefined float is NaN. Compile without -ffast-math, and with -ffp-contract=off. */
#include <math.h>
static inline double mt_real(int64_t a) { return a == MT_UNDEFINED ? NAN : (double)a; }
static inline int64_t mt_whole(double a) { return fabs(a) < 0x1p63 ? (int64_t)a : MT_UNDEFINED; }
static inline int64_t mt_truth(double a, double b, int holds) { return isnan(a) || isnan(b) ? MT_UNDEFINED : holds; }
#endif
)";

/// `{0}` and `{1}` are the operands. A longer list of them is folded from the left.
std::string_view patternOf(Kind kind) {
  switch (kind) {
  case Kind::FloorDiv: return "mt_div({0}, {1})";
  case Kind::Mod: return "mt_mod({0}, {1})";
  case Kind::Min: return "mt_min({0}, {1})";
  case Kind::Max: return "mt_max({0}, {1})";
  case Kind::AtLeast: return "mt_ge({0}, {1})";
  case Kind::AtMost: return "mt_le({0}, {1})";
  case Kind::Equal: return "mt_eq({0}, {1})";
  case Kind::NotEqual: return "mt_ne({0}, {1})";
  case Kind::And: return "mt_and({0}, {1})";
  case Kind::Or: return "mt_or({0}, {1})";
  case Kind::Not: return "mt_eq({0}, 0)";
  case Kind::Floor: return "mt_whole(floor({0}))";
  case Kind::Ceil: return "mt_whole(ceil({0}))";
  case Kind::Trunc: return "mt_whole({0})";
  case Kind::Round: return "mt_whole(nearbyint({0}))";
  case Kind::FloatLess: return "mt_truth({0}, {1}, {0} < {1})";
  case Kind::FloatAtMost: return "mt_truth({0}, {1}, {0} <= {1})";
  case Kind::FloatEqual: return "mt_truth({0}, {1}, {0} == {1})";
  case Kind::ToFloat:
  case Kind::DataFloat: return "mt_real({0})";
  case Kind::FloatAdd: return "{0} + {1}";
  case Kind::FloatSubtract: return "{0} - {1}";
  case Kind::FloatMultiply: return "{0} * {1}";
  case Kind::FloatDivide: return "{1} == 0 ? NAN : {0} / {1}";
  case Kind::FloatPower: return "isfinite(pow({0}, {1})) ? pow({0}, {1}) : NAN";
  case Kind::FloatMin: return "isnan({1}) || {1} < {0} ? {1} : {0}";
  case Kind::FloatMax: return "isnan({1}) || {1} > {0} ? {1} : {0}";
  case Kind::Sqrt: return "sqrt({0})";
  case Kind::Float32: return "(float){0}";
  default: return "{0}";
  }
}

bool takesFloats(Kind kind) {
  return (kind >= Kind::Floor && kind <= Kind::Round) || (kind >= Kind::FloatLess && kind <= Kind::FloatEqual) ||
         kind >= Kind::FloatAdd;
}

std::string literal(int64_t value) { return std::to_string(std::max(value, -INT64_MAX)); }

std::string literal(double value) {
  if (std::isnan(value)) return "NAN";
  return std::isinf(value) ? (value < 0 ? "(-HUGE_VAL)" : "HUGE_VAL") : fmt::format("({:a})", value);
}

}  // namespace

class CPrinter::State {
public:
  std::string operand(Operand given, bool isFloat) {
    usesFloats |= isFloat;
    if (!given.node) return isFloat ? literal(std::bit_cast<double>(given.number)) : literal(given.number);
    if (const auto found = names.find(given.node); found != names.end()) return found->second;
    const std::string text = compose(given.node);
    std::string name = fmt::format("t{}", count_++);
    statements += fmt::format("  const {} {} = {};\n", isFloat ? "double" : "int64_t", name, text);
    return names[given.node] = name;
  }

  llvm::DenseMap<const Node*, std::string> names;
  std::string statements;
  bool usesFloats = false;

private:
  std::string polynomial(const Node* node) {
    const bool isSum = node->kind == Kind::Sum;
    std::string text = isSum && node->value != 0 ? literal(node->value) : "";
    for (const auto& [number, part] : node->operands()) {
      std::string term = operand({0, part}, false);
      if (isSum && number != 1) term = fmt::format("mt_mul({}, {})", literal(number), term);
      for (int64_t times = isSum ? 1 : number; times > 0; --times)
        text = text.empty() ? term : fmt::format("mt_{}({}, {})", isSum ? "add" : "mul", text, term);
    }
    return text;
  }

  std::string compose(const Node* node) {
    if (node->kind == Kind::Symbol)
      throw InputError("no value is given for " + node->context->symbols[node->value].name);
    if (node->kind == Kind::Sum || node->kind == Kind::Product) return polynomial(node);
    std::vector<std::string> parts;
    for (const Operand& part : node->operands()) parts.push_back(operand(part, takesFloats(node->kind)));
    if (node->kind == Kind::Select) return fmt::format("mt_if({}, {}, {})", parts[0], parts[1], parts[2]);
    if (parts.size() == 1) parts.push_back(literal(node->value));
    for (size_t i = 1; i < parts.size(); ++i)
      parts[0] = fmt::format(fmt::runtime(patternOf(node->kind)), parts[0], parts[i]);
    return parts[0];
  }

  size_t count_ = 0;
};

CPrinter::CPrinter() : state_(std::make_unique<State>()) {}

CPrinter::~CPrinter() = default;

void CPrinter::bind(SymInt symbol, std::string expression) { state_->names[symbol.node()] = std::move(expression); }

bool CPrinter::isBound(SymInt symbol) const { return state_->names.count(symbol.node()) != 0; }

std::string CPrinter::print(const SymScalar& value) {
  return state_->operand(detail::operandOf(value), std::holds_alternative<SymFloat>(value));
}

std::string CPrinter::takeStatements() { return std::exchange(state_->statements, {}); }

std::string CPrinter::prelude() const { return std::string(kIntegers).append(state_->usesFloats ? kFloats : ""); }

}  // namespace metatrace
