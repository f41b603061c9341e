// Python's numeric operators and built-ins over symbolic scalars, for parsed text and for graph nodes alike.

#include "metatrace/support/errors.h"
#include "metatrace/symbolic/parser.h"
#include "prover.h"

#include <llvm/ADT/STLExtras.h>

#include <climits>

namespace metatrace {
namespace {

using Arguments = std::span<const SymScalar>;

template <class Scalar>
bool holds(const SymScalar& value) {
  return std::holds_alternative<Scalar>(value);
}

bool anyFloat(Arguments arguments) { return llvm::any_of(arguments, holds<SymFloat>); }

/// Folds a binary operation over floats if any argument is one, else over integers.
template <auto Operation>
SymScalar numeric(Arguments arguments) {
  SymScalar result = arguments[0];
  for (const SymScalar& next : arguments.subspan(1)) {
    if (holds<SymFloat>(result) || holds<SymFloat>(next))
      result = Operation(asFloat(result), asFloat(next));
    else
      result = Operation(asInt(result), asInt(next));
  }
  return result;
}

constexpr auto kAdd = [](auto a, auto b) { return a + b; };
constexpr auto kSubtract = [](auto a, auto b) { return a - b; };
constexpr auto kMultiply = [](auto a, auto b) { return a * b; };
constexpr auto kMin = [](auto a, auto b) { return min(a, b); };
constexpr auto kMax = [](auto a, auto b) { return max(a, b); };
constexpr auto kEqual = [](auto a, auto b) { return a == b; };
constexpr auto kNotEqual = [](auto a, auto b) { return a != b; };
constexpr auto kLess = [](auto a, auto b) { return a < b; };
constexpr auto kAtMost = [](auto a, auto b) { return a <= b; };
constexpr auto kGreater = [](auto a, auto b) { return a > b; };
constexpr auto kAtLeast = [](auto a, auto b) { return a >= b; };

SymScalar add(Arguments arguments) {
  if (anyFloat(arguments) || arguments.size() == 2) return numeric<kAdd>(arguments);
  std::vector<SymInt> terms;
  for (const SymScalar& argument : arguments) terms.push_back(asInt(argument));
  return sum(terms);
}

/// Python's float `//` and `%` round in ways that no printed formula reproduces.
template <SymInt (*Operation)(SymInt, SymInt)>
SymScalar onIntegers(Arguments arguments) {
  if (anyFloat(arguments)) throw Unsupported("// and % of floats have no formula");
  return Operation(asInt(arguments[0]), asInt(arguments[1]));
}

int64_t literalExponent(SymInt exponent) {
  if (!exponent.isConstant())
    throw Unsupported("an integer power with the exponent " + toString(exponent) + " has no formula");
  return *exponent.constant();
}

SymScalar power(Arguments arguments) {
  if (anyFloat(arguments) || literalExponent(asInt(arguments[1])) < 0)
    return pow(asFloat(arguments[0]), asFloat(arguments[1]));
  return pow(asInt(arguments[0]), literalExponent(asInt(arguments[1])));
}

SymInt shiftLeft(SymInt a, SymInt bits) { return a * pow(SymInt(2), literalExponent(bits)); }
SymInt shiftRight(SymInt a, SymInt bits) { return floorDiv(a, pow(SymInt(2), literalExponent(bits))); }

template <char Operator>
SymScalar bitwise(Arguments arguments) {
  if (llvm::all_of(arguments, holds<SymBool>)) {
    SymBool result = asBool(arguments[0]);
    for (const SymScalar& argument : arguments.subspan(1)) {
      const SymBool next = asBool(argument);
      result = Operator == '&' ? result & next : Operator == '|' ? result | next : (result | next) & !(result & next);
    }
    return result;
  }
  const std::optional<int64_t> a = asInt(arguments[0]).constant();
  const std::optional<int64_t> b = asInt(arguments[1]).constant();
  if (!a || !b || arguments.size() > 2) throw Unsupported("bitwise arithmetic on symbolic integers has no formula");
  return SymInt(Operator == '&' ? *a & *b : Operator == '|' ? *a | *b : *a ^ *b);
}

template <SymInt (*Rounding)(SymFloat)>
SymScalar rounded(Arguments arguments) {
  return anyFloat(arguments) ? Rounding(asFloat(arguments[0])) : asInt(arguments[0]);
}

SymScalar negative(Arguments arguments) {
  return anyFloat(arguments) ? SymScalar(-asFloat(arguments[0])) : SymScalar(-asInt(arguments[0]));
}

SymScalar absolute(Arguments arguments) { return numeric<kMax>({{arguments[0], negative(arguments)}}); }

SymScalar conditional(Arguments arguments) {
  const SymBool condition = asBool(arguments[0]);
  if (const Truth truth = detail::prove(condition); truth != Truth::Unknown)
    return arguments[truth == Truth::True ? 1 : 2];
  if (holds<SymBool>(arguments[1]) && holds<SymBool>(arguments[2]))
    return (condition & asBool(arguments[1])) | ((!condition) & asBool(arguments[2]));
  if (anyFloat(arguments.subspan(1))) throw Unsupported("a choice between floats has no formula");
  return select(condition, asInt(arguments[1]), asInt(arguments[2]));
}

constexpr unsigned kAny = UINT_MAX;

const PythonFunction kFunctions[] = {
    {"add", 2, kAny, add},
    {"sub", 2, 2, numeric<kSubtract>},
    {"mul", 2, kAny, numeric<kMultiply>},
    {"floordiv", 2, 2, onIntegers<floorDiv>},
    {"mod", 2, 2, onIntegers<mod>},
    {"truediv", 2, 2, [](Arguments x) -> SymScalar { return asFloat(x[0]) / asFloat(x[1]); }},
    {"pow", 2, 2, power},
    {"lshift", 2, 2, onIntegers<shiftLeft>},
    {"rshift", 2, 2, onIntegers<shiftRight>},
    {"neg", 1, 1, negative},
    {"pos", 1, 1, [](Arguments x) { return anyFloat(x) ? x[0] : SymScalar(asInt(x[0])); }},
    {"abs", 1, 1, absolute},
    {"min", 2, kAny, numeric<kMin>},
    {"max", 2, kAny, numeric<kMax>},
    {"eq", 2, 2, numeric<kEqual>},
    {"ne", 2, 2, numeric<kNotEqual>},
    {"lt", 2, 2, numeric<kLess>},
    {"le", 2, 2, numeric<kAtMost>},
    {"gt", 2, 2, numeric<kGreater>},
    {"ge", 2, 2, numeric<kAtLeast>},
    {"and_", 2, kAny, bitwise<'&'>},
    {"or_", 2, kAny, bitwise<'|'>},
    {"xor", 2, 2, bitwise<'^'>},
    {"not_", 1, 1, [](Arguments x) -> SymScalar { return !asBool(x[0]); }},
    {"ite", 3, 3, conditional},
    {"floor", 1, 1, rounded<floor>},
    {"ceil", 1, 1, rounded<ceil>},
    {"trunc", 1, 1, rounded<trunc>},
    {"int", 1, 1, rounded<trunc>},
    {"round", 1, 1, rounded<round>},
    {"float", 1, 1, [](Arguments x) -> SymScalar { return asFloat(x[0]); }},
    {"sqrt", 1, 1, [](Arguments x) -> SymScalar { return sqrt(asFloat(x[0])); }},
    {"f32", 1, 1, [](Arguments x) -> SymScalar { return f32(asFloat(x[0])); }},
};

}  // namespace

SymScalar PythonFunction::operator()(std::span<const SymScalar> arguments) const {
  if (arguments.size() < fewestArguments || arguments.size() > mostArguments)
    throw InputError(std::string(name) + " cannot take " + std::to_string(arguments.size()) + " arguments");
  return body(arguments);
}

const PythonFunction* findPythonFunction(std::string_view name) {
  for (const PythonFunction& function : kFunctions)
    if (function.name == name) return &function;
  return nullptr;
}

}  // namespace metatrace
