#include "metatrace/symbolic/parser.h"

#include "metatrace/support/errors.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringExtras.h>

#include <charconv>
#include <cstdlib>

namespace metatrace {
namespace {

constexpr int kDeepestNesting = 1000;

/// Python's binding powers, loosest first.
enum Precedence : uint8_t {
  Conditional,
  Or,
  And,
  Not,
  Comparison,
  BitOr,
  BitXor,
  BitAnd,
  Shift,
  Sum,
  Term,
  Sign,
  Power
};

struct BinaryOperator {
  std::string_view token;
  Precedence precedence;
  const PythonFunction* function;
};

/// Longer tokens come before their prefixes.
const auto& binaryOperators() {
  static const BinaryOperator operators[] = {
      {"+", Sum, findPythonFunction("add")},        {"-", Sum, findPythonFunction("sub")},
      {"**", Power, findPythonFunction("pow")},     {"*", Term, findPythonFunction("mul")},
      {"//", Term, findPythonFunction("floordiv")}, {"/", Term, findPythonFunction("truediv")},
      {"%", Term, findPythonFunction("mod")},       {"<<", Shift, findPythonFunction("lshift")},
      {">>", Shift, findPythonFunction("rshift")},  {"==", Comparison, findPythonFunction("eq")},
      {"!=", Comparison, findPythonFunction("ne")}, {"<=", Comparison, findPythonFunction("le")},
      {">=", Comparison, findPythonFunction("ge")}, {"<", Comparison, findPythonFunction("lt")},
      {">", Comparison, findPythonFunction("gt")},  {"&", BitAnd, findPythonFunction("and_")},
      {"|", BitOr, findPythonFunction("or_")},      {"^", BitXor, findPythonFunction("xor")},
      {"and", And, findPythonFunction("and_")},     {"or", Or, findPythonFunction("or_")},
  };
  return operators;
}

bool isNameCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

/// On numbers, `and` and `or` give one of their operands: `s0 or 1` is a size.
SymScalar logical(const BinaryOperator& op, const SymScalar& a, const SymScalar& b) {
  if (std::holds_alternative<SymBool>(a) && std::holds_alternative<SymBool>(b)) return (*op.function)({{a, b}});
  const PythonFunction& choose = *findPythonFunction("ite");
  return op.precedence == And ? choose({{a, b, a}}) : choose({{a, a, b}});
}

class Parser {
public:
  Parser(std::string_view text, const NameResolver& resolve) : text_(text), rest_(text), resolve_(resolve) {}

  SymScalar parseAll() {
    const SymScalar result = expression(Conditional);
    if (!rest_.ltrim().empty()) fail("unexpected text");
    return result;
  }

private:
  [[noreturn]] void fail(const std::string& problem) const {
    constexpr size_t kLongestQuote = 80;
    throw InputError(problem + " at column " + std::to_string(text_.size() - rest_.size() + 1) + " of '" +
                     text_.take_front(kLongestQuote).str() + (text_.size() > kLongestQuote ? "...'" : "'"));
  }

  void skipSpace() { rest_ = rest_.drop_while(llvm::isSpace); }

  /// A word counts only where it ends.
  bool isNext(std::string_view token) const {
    if (rest_.empty() || rest_.front() != token[0] || !std::string_view(rest_).starts_with(token)) return false;
    return !isNameCharacter(token[0]) || rest_.size() == token.size() || !isNameCharacter(rest_[token.size()]);
  }

  bool accept(std::string_view token) {
    skipSpace();
    if (!isNext(token)) return false;
    rest_ = rest_.drop_front(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail("expected '" + std::string(token) + "'");
  }

  const BinaryOperator* acceptOperator(Precedence loosest) {
    skipSpace();
    if (isNext(")")) return nullptr;
    for (const BinaryOperator& candidate : binaryOperators())
      if (isNext(candidate.token))
        return candidate.precedence >= loosest && accept(candidate.token) ? &candidate : nullptr;
    return nullptr;
  }

  SymScalar expression(Precedence loosest) {
    if (depth_++ > kDeepestNesting) fail("nesting more than 1,000 deep");
    SymScalar left = unary();
    std::optional<SymScalar> compared;  // The middle of a chain such as `1 <= s0 <= 9`.
    while (const BinaryOperator* op = acceptOperator(loosest)) {
      const SymScalar right = expression(op->precedence == Power ? Sign : Precedence(op->precedence + 1));
      if (op->precedence <= And)
        left = logical(*op, left, right);
      else if (compared && op->precedence == Comparison)
        left = asBool(left) & asBool((*op->function)({{*compared, right}}));
      else
        left = (*op->function)({{left, right}});
      compared = op->precedence == Comparison ? std::optional(right) : std::nullopt;
    }
    if (loosest == Conditional && accept("if")) {
      const SymScalar condition = expression(Or);
      expect("else");
      left = (*findPythonFunction("ite"))({{condition, left, expression(Conditional)}});
    }
    --depth_;
    return left;
  }

  /// The one integer whose digits do not fit in 64 bits without their sign.
  bool acceptLeastInteger() {
    llvm::StringRef after = rest_;
    if (!after.consume_front("-9223372036854775808")) return false;
    if (!after.empty() && (isNameCharacter(after.front()) || after.front() == '.')) return false;
    rest_ = after;
    return true;
  }

  SymScalar unary() {
    if (accept("(")) {
      const SymScalar inner = expression(Conditional);
      expect(")");
      return inner;
    }
    if (acceptLeastInteger()) return SymInt(INT64_MIN);
    if (accept("-")) return (*findPythonFunction("neg"))({{expression(Sign)}});
    if (accept("+")) return expression(Sign);
    if (accept("not")) return !asBool(expression(Not));
    if (accept("True")) return SymBool(true);
    if (accept("False")) return SymBool(false);
    if (rest_.empty() || !(isNameCharacter(rest_.front()) || rest_.front() == '.')) fail("expected a value");
    return llvm::isDigit(rest_.front()) || rest_.front() == '.' ? number() : named();
  }

  SymScalar number() {
    const size_t digits = rest_.take_while(llvm::isDigit).size();
    if (digits < rest_.size() && llvm::StringRef(".eE").contains(rest_[digits])) {
      double value = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
      if (error == std::errc::invalid_argument) fail("expected a number");
      const llvm::StringRef spelt = rest_.take_front(end - rest_.begin());
      rest_ = rest_.drop_front(spelt.size());
      if (error == std::errc::result_out_of_range) value = spelt.contains('-') ? 0 : __builtin_inf();
      return SymFloat(value);
    }
    int64_t value = 0;
    if (rest_.consumeInteger(10, value)) fail("an integer beyond 64 bits");
    return SymInt(value);
  }

  /// Passes over `[...]`, where a quoted key may hold brackets.
  void skipSubscript() {
    char quote = 0;
    for (size_t i = 1; i < rest_.size(); ++i) {
      const char c = rest_[i];
      if (quote == 0 && c == ']') {
        rest_ = rest_.drop_front(i + 1);
        return;
      }
      if (c == '\\') ++i;
      if (c == quote || (quote == 0 && (c == '\'' || c == '"'))) quote = quote == 0 ? c : '\0';
    }
    fail("expected ']'");
  }

  SymScalar named() {
    const llvm::StringRef start = rest_;
    do {
      rest_ = rest_.drop_while([](char c) { return isNameCharacter(c) || c == '.'; });
      while (rest_.consume_front("()") || isNext("["))
        if (isNext("[")) skipSubscript();
    } while (isNext("."));
    llvm::StringRef name = start.drop_back(rest_.size());
    if (!accept("(")) return resolve_(name);

    for (const char* module : {"math.", "torch.sym_", "torch._sym_"}) name.consume_front(module);
    const PythonFunction* function = findPythonFunction(name);
    if (!function) fail("unknown function " + name.str());
    llvm::SmallVector<SymScalar, 2> arguments;
    do arguments.push_back(expression(Conditional));
    while (accept(","));
    expect(")");
    return (*function)(arguments);
  }

  llvm::StringRef text_, rest_;
  const NameResolver& resolve_;
  int depth_ = 0;
};

}  // namespace

SymScalar parseExpression(std::string_view text, const NameResolver& resolve) {
  return Parser(text, resolve).parseAll();
}

bool isSymbolName(std::string_view name) {
  static constexpr std::string_view kReserved[] = {
      "False", "None",  "True",   "and",      "as",     "assert",  "async", "await", "break",  "class", "continue",
      "def",   "del",   "elif",   "else",     "except", "finally", "for",   "from",  "global", "if",    "import",
      "in",    "is",    "lambda", "nonlocal", "not",    "or",      "pass",  "raise", "return", "try",   "while",
      "with",  "yield", "min",    "max",      "floor",  "ceil",    "trunc", "round", "sqrt",   "f32",   "__debug__"};
  return !name.empty() && !llvm::isDigit(name.front()) && llvm::all_of(name, isNameCharacter) &&
         !llvm::is_contained(kReserved, name);
}

}  // namespace metatrace
