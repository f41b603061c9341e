#include "metatrace/symbolic/printer.h"

#include "polynomial.h"

#include <fmt/format.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/StringSaver.h>

#include <cmath>

namespace metatrace {

using detail::Kind;
using detail::Node;
using detail::Operand;
using detail::Wide;

namespace detail {
/// How tightly Python binds, loosest first.
enum class Level : uint8_t { Conditional, Or, And, Not, Comparison, Sum, Term, Power, Atom };
}  // namespace detail
using detail::Level;

namespace {

struct Text {
  std::string text;
  Level level = Level::Atom;
};

/// Python's compiler recurses on a long sum, so one is printed in parenthesised runs of this many terms.
constexpr size_t kLongestRun = 200;

std::string within(const Text& part, Level needed) { return part.level < needed ? "(" + part.text + ")" : part.text; }

Text literal(int64_t value) { return {std::to_string(value), value < 0 ? Level::Sum : Level::Atom}; }

Text literal(double value) {
  if (std::isnan(value)) return {"1e999 - 1e999", Level::Sum};
  std::string text = std::isinf(value) ? (value < 0 ? "-1e999" : "1e999") : fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return {text, std::signbit(value) ? Level::Sum : Level::Atom};
}

std::string_view spelling(Kind kind) {
  switch (kind) {
  case Kind::FloorDiv: return " // ";
  case Kind::Mod: return " % ";
  case Kind::Min:
  case Kind::FloatMin: return "min";
  case Kind::Max:
  case Kind::FloatMax: return "max";
  case Kind::Floor: return "floor";
  case Kind::Ceil: return "ceil";
  case Kind::Trunc: return "trunc";
  case Kind::Round: return "round";
  case Kind::Sqrt: return "sqrt";
  case Kind::Float32: return "f32";
  case Kind::AtLeast: return " >= ";
  case Kind::AtMost:
  case Kind::FloatAtMost: return " <= ";
  case Kind::Equal:
  case Kind::FloatEqual: return " == ";
  case Kind::NotEqual: return " != ";
  case Kind::FloatLess: return " < ";
  case Kind::And: return " and ";
  case Kind::Or: return " or ";
  case Kind::FloatAdd: return " + ";
  case Kind::FloatSubtract: return " - ";
  case Kind::FloatMultiply: return "*";
  case Kind::FloatDivide: return " / ";
  default: return "**";
  }
}

}  // namespace

class Printer::State {
public:
  explicit State(size_t longestInline) : longestInline_(longestInline) {}

  std::string_view print(const SymScalar& value) {
    const Operand operand = detail::operandOf(value);
    if (operand.node)
      return detail::isCondition(operand.node->kind) ? save(compose(operand.node).text) : entry(operand.node).text;
    if (const auto* condition = std::get_if<SymBool>(&value)) return condition->isTrue() ? "True" : "False";
    return save((std::holds_alternative<SymInt>(value) ? integer(operand) : real(operand)).text);
  }

  const std::vector<Definition>& definitions() const { return definitions_; }

private:
  struct Entry {
    std::string_view text;
    Level level;
  };

  std::string_view save(const std::string& text) { return llvm::StringSaver(arena_).save(llvm::StringRef(text)); }

  Entry entry(const Node* node) {
    if (const auto found = entries_.find(node); found != entries_.end()) return found->second;
    Text text = compose(node);
    if (text.text.size() > longestInline_ && node->kind != Kind::Symbol) {
      std::string name;
      do name = "d" + std::to_string(nextName_++);
      while (node->context->symbolByName.count(name) != 0);
      definitions_.push_back({name, std::move(text.text)});
      text = {name};
    }
    return entries_[node] = {save(text.text), text.level};
  }

  Text textOf(const Node* node) {
    const Entry found = entry(node);
    return {std::string(found.text), found.level};
  }
  Text integer(Operand operand) { return operand.node ? textOf(operand.node) : literal(operand.number); }
  Text real(Operand operand) {
    return operand.node ? textOf(operand.node) : literal(std::bit_cast<double>(operand.number));
  }

  /// Where Python would convert an integer operand by itself, the conversion is left out.
  Text floatOperand(const Node* node, size_t index) {
    const Operand operand = node->operands()[index];
    auto isConversion = [](const Operand& x) { return x.node && x.node->kind == Kind::ToFloat; };
    const bool converts = node->kind == Kind::FloatDivide || node->kind == Kind::Sqrt || node->kind == Kind::Float32 ||
                          (node->kind >= Kind::FloatAdd && node->kind <= Kind::FloatPower &&
                           (index == 1 || !isConversion(node->operands()[1])));
    return converts && isConversion(operand) ? integer(operand.node->operands()[0]) : real(operand);
  }

  /// The size of a term, without its sign.
  Text term(Wide coefficient, const Node* monomial) {
    const std::string size = fmt::format("{}", detail::magnitude(coefficient));
    if (!monomial) return {size};
    Text text = textOf(monomial);
    if (size == "1") return text;
    return {size + "*" + within(text, monomial->kind == Kind::Product ? Level::Term : Level::Power), Level::Term};
  }

  /// Positive terms go first, and higher degrees before lower.
  Text polynomial(llvm::ArrayRef<Operand> terms, int sign, Wide constant) {
    llvm::SmallVector<std::pair<Wide, const Node*>, 8> parts;
    for (const Operand& part : terms) parts.emplace_back(Wide(sign) * part.number, part.node);
    auto rank = [](const auto& part) { return std::pair(part.first < 0, -detail::Monomial(part.second).degree()); };
    llvm::stable_sort(parts, [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
    if (constant != 0 || parts.empty())
      parts.insert(constant > 0 && !parts.empty() && parts[0].first < 0 ? parts.begin() : parts.end(),
                   {constant, nullptr});
    if (parts.size() == 1 && parts[0].first >= 0) return term(parts[0].first, parts[0].second);

    std::string text;
    const bool hasRuns = parts.size() > kLongestRun;
    for (size_t i = 0; i < parts.size(); ++i) {
      const auto [coefficient, monomial] = parts[i];
      const Text size = term(coefficient, monomial);
      if (i % kLongestRun != 0) {
        // 2**63 can be read back only as a negative literal.
        text += (coefficient == INT64_MIN ? " + -" : coefficient < 0 ? " - " : " + ") + within(size, Level::Term);
        continue;
      }
      if (hasRuns) text += i == 0 ? "(" : ") + (";
      const bool isDivision = coefficient == -1 && monomial && monomial->kind != Kind::Product;
      text += (coefficient < 0 ? "-" : "") + within(size, isDivision ? Level::Power : Level::Term);
    }
    return {hasRuns ? text + ")" : text, Level::Sum};
  }

  Text product(const Node* node) {
    std::string text;
    for (const auto& [exponent, atom] : node->operands()) {
      text += (text.empty() ? "" : "*") + within(textOf(atom), Level::Atom);
      if (exponent != 1) text += "**" + std::to_string(exponent);
    }
    return {text, Level::Term};
  }

  /// Negative terms move to the right, so `s0*s1 - u0 >= 0` reads `s0*s1 >= u0`.
  Text comparison(const Node* node) {
    const detail::Polynomial quantity(node->intAt(0));
    llvm::SmallVector<Operand, 4> left;
    llvm::SmallVector<Operand, 4> right;
    for (const Operand& part : quantity.terms()) (part.number > 0 ? left : right).push_back(part);
    std::string_view relation = spelling(node->kind);
    Wide bound = node->value;
    if (!right.empty() && bound == (node->kind == Kind::AtLeast ? 1 : -1) && node->kind <= Kind::AtMost) {
      relation = node->kind == Kind::AtLeast ? " > " : " < ";
      bound = 0;
    }
    std::string text = within(polynomial(left, 1, 0), Level::Sum);
    text += relation;
    return {text + within(polynomial(right, -1, bound), Level::Sum), Level::Comparison};
  }

  Text joined(const Node* node, std::string_view separator, Level ofOperands, Level ofResult) {
    const bool takesFloats = (node->kind >= Kind::Floor && node->kind <= Kind::Round) || node->kind >= Kind::FloatLess;
    std::string text;
    for (size_t i = 0; i < node->count; ++i) {
      if (i > 0) text += separator;
      text += within(takesFloats ? floatOperand(node, i) : integer(node->operands()[i]), ofOperands);
    }
    return {text, ofResult};
  }

  Text compose(const Node* node) {
    const std::string_view name = spelling(node->kind);
    switch (node->kind) {
    case Kind::Symbol: return {node->context->symbols[node->value].name};
    case Kind::Sum: return polynomial(node->operands(), 1, node->value);
    case Kind::Product: return product(node);
    case Kind::Group: return {within(integer(node->operands()[0]), Level::Atom)};
    case Kind::Select: {
      std::string text = within(integer(node->operands()[1]), Level::Or);
      text += " if " + within(textOf(node->operands()[0].node), Level::Or);
      return {text + " else " + within(integer(node->operands()[2]), Level::Or), Level::Conditional};
    }
    case Kind::AtLeast:
    case Kind::AtMost:
    case Kind::Equal:
    case Kind::NotEqual: return comparison(node);
    case Kind::And: return joined(node, name, Level::Not, Level::And);
    case Kind::Or: return joined(node, name, Level::Not, Level::Or);
    case Kind::Not: return {"not " + within(textOf(node->operands()[0].node), Level::Atom), Level::Not};
    case Kind::FloatLess:
    case Kind::FloatAtMost:
    case Kind::FloatEqual: return joined(node, name, Level::Sum, Level::Comparison);
    case Kind::DataFloat: return integer(node->operands()[0]);
    case Kind::ToFloat: return {"1.0*" + within(integer(node->operands()[0]), Level::Power), Level::Term};
    case Kind::FloatAdd:
    case Kind::FloatSubtract: return joined(node, name, Level::Term, Level::Sum);
    case Kind::FloorDiv:
    case Kind::Mod:
    case Kind::FloatMultiply:
    case Kind::FloatDivide: return joined(node, name, Level::Power, Level::Term);
    case Kind::FloatPower: return joined(node, name, Level::Atom, Level::Power);
    default: return {std::string(name) + "(" + joined(node, ", ", Level::Conditional, Level::Atom).text + ")"};
    }
  }

  size_t longestInline_;
  size_t nextName_ = 0;
  llvm::BumpPtrAllocator arena_;
  llvm::DenseMap<const Node*, Entry> entries_;
  std::vector<Definition> definitions_;
};

Printer::Printer(size_t longestInline) : state_(std::make_unique<State>(longestInline)) {}

Printer::~Printer() = default;

std::string_view Printer::print(const SymScalar& value) { return state_->print(value); }

const std::vector<Printer::Definition>& Printer::definitions() const { return state_->definitions(); }

std::string toString(const SymScalar& value) {
  Printer printer(1000);
  std::string text(printer.print(value));
  std::span<const Printer::Definition> definitions = printer.definitions();
  if (!definitions.empty() && definitions.back().name == text) {
    text = definitions.back().text;
    definitions = definitions.first(definitions.size() - 1);
  }
  for (const Printer::Definition& definition : definitions)
    text += (&definition == definitions.data() ? " where " : ", ") + definition.name + " = " + definition.text;
  return text;
}

std::string toString(const Range& range, std::string_view name) {
  if (range.min && range.max) return fmt::format("{} <= {} <= {}", *range.min, name, *range.max);
  if (range.min) return fmt::format("{} >= {}", name, *range.min);
  return range.max ? fmt::format("{} <= {}", name, *range.max) : fmt::format("{} is any integer", name);
}

std::string toString(SymInt value) { return toString(SymScalar(value)); }
std::string toString(SymBool condition) { return toString(SymScalar(condition)); }
std::string toString(SymFloat value) { return toString(SymScalar(value)); }

}  // namespace metatrace
