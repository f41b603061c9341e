#include "pt2/sympy.h"

#include "metatrace/support/errors.h"
#include "metatrace/symbolic/parser.h"

#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>

#include <charconv>

namespace metatrace::pt2 {
namespace {

using llvm::StringRef;

constexpr int kDeepestNesting = 1000;

const PythonFunction* findFunction(StringRef name) {
  return findPythonFunction(llvm::StringSwitch<std::string_view>(name)
                                .Case("Add", "add")
                                .Case("Mul", "mul")
                                .Cases("FloorDiv", "CleanDiv", "floordiv")
                                .Cases("Mod", "PythonMod", "mod")
                                .Cases("Pow", "PowByNatural", "FloatPow", "pow")
                                .Cases("IntTrueDiv", "FloatTrueDiv", "Rational", "truediv")
                                .Case("Min", "min")
                                .Case("Max", "max")
                                .Case("Abs", "abs")
                                .Cases("FloorToInt", "floor", "floor")
                                .Cases("CeilToInt", "ceiling", "ceil")
                                .Case("TruncToInt", "trunc")
                                .Case("RoundToInt", "round")
                                .Case("ToFloat", "float")
                                .Case("OpaqueUnaryFn_sqrt", "sqrt")
                                .Case("Identity", "pos")
                                .Case("LShift", "lshift")
                                .Case("RShift", "rshift")
                                .Case("Where", "ite")
                                .Case("Equality", "eq")
                                .Case("Unequality", "ne")
                                .Case("LessThan", "le")
                                .Case("StrictLessThan", "lt")
                                .Case("GreaterThan", "ge")
                                .Case("StrictGreaterThan", "gt")
                                .Case("And", "and_")
                                .Case("Or", "or_")
                                .Case("Not", "not_")
                                .Default({}));
}

class Parser {
public:
  Parser(StringRef text, SymbolResolver resolve) : text_(text), rest_(text), resolve_(resolve) {}

  SymScalar parseAll() {
    const SymScalar value = expression(0);
    if (!rest_.empty()) fail();
    return value;
  }

private:
  [[noreturn]] void fail() const {
    throw InputError("the size expression '" + text_.take_front(60).str() + "' is malformed at column " +
                     std::to_string(text_.size() - rest_.size() + 1));
  }

  /// For `Symbol` and `Float`: the quoted first argument, and the text of the others.
  std::pair<StringRef, StringRef> quotedArguments() {
    const size_t close = rest_.find(')');
    if (close == StringRef::npos || rest_.front() != '\'') fail();
    const StringRef inside = rest_.slice(1, close);
    rest_ = rest_.drop_front(close + 1);
    return inside.split('\'');
  }

  SymScalar call(StringRef name, int depth) {
    llvm::SmallVector<SymScalar, 4> arguments;
    do arguments.push_back(expression(depth + 1));
    while (rest_.consume_front(", "));
    if (!rest_.consume_front(")")) fail();

    if (name == "Integer" && arguments.size() == 1) return asInt(arguments[0]);
    if (name == "CeilDiv" && arguments.size() == 2) return ceilDiv(asInt(arguments[0]), asInt(arguments[1]));
    const PythonFunction* function = findFunction(name);
    if (!function) throw Unsupported("the function " + name.take_front(60).str() + " has no formula");
    return (*function)(arguments);
  }

  SymScalar expression(int depth) {
    if (depth > kDeepestNesting) throw InputError("a size expression is nested more than 1,000 deep");
    if (int64_t integer = 0; !rest_.empty() && !llvm::isAlpha(rest_.front())) {
      if (rest_.consumeInteger(10, integer)) fail();
      return SymInt(integer);
    }
    const StringRef name = rest_.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    rest_ = rest_.drop_front(name.size());
    if (name == "true" || name == "false") return SymBool(name == "true");
    if (!rest_.consume_front("(")) fail();
    if (name != "Symbol" && name != "Float") return call(name, depth);

    const auto [quoted, assumptions] = quotedArguments();
    if (name == "Symbol") return resolve_(quoted, assumptions);
    double real = 0;
    if (std::from_chars(quoted.begin(), quoted.end(), real).ec != std::errc()) fail();
    return SymFloat(real);
  }

  StringRef text_, rest_;
  SymbolResolver resolve_;
};

}  // namespace

SymScalar parseSympy(std::string_view text, SymbolResolver resolve) { return Parser(text, resolve).parseAll(); }

}  // namespace metatrace::pt2
