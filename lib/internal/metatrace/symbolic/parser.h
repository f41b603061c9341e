#pragma once

#include "metatrace/symbolic/sym_float.h"

#include <functional>
#include <span>
#include <string_view>

namespace metatrace {

/// Gives the value of a name, with any trailing attributes, subscripts and empty calls: `s0`, `L['x'].size()[1]`.
using NameResolver = std::function<SymScalar(std::string_view name)>;

/// Reads a Python expression made of numbers, names, operators and the functions that `findPythonFunction` knows.
/// Throws InputError if it is malformed or nested more than 1,000 deep, and ShapeError if it divides by a literal zero.
SymScalar parseExpression(std::string_view text, const NameResolver& resolve);

/// One of Python's numeric operators or built-in functions, with Python's conversions between bool, int and float.
struct PythonFunction {
  std::string_view name;
  unsigned fewestArguments;
  unsigned mostArguments;
  SymScalar (*body)(std::span<const SymScalar> arguments);

  /// Throws InputError on the wrong number or kind of arguments.
  SymScalar operator()(std::span<const SymScalar> arguments) const;
};

/// By its name in Python's `operator`, `math` or `builtins` module: `floordiv`, `and_`, `ceil`, `min`. Null if unknown.
const PythonFunction* findPythonFunction(std::string_view name);

/// Whether `name` can name a symbol: an ASCII Python identifier that is no keyword and no function of printed formulas.
bool isSymbolName(std::string_view name);

}  // namespace metatrace
