#pragma once

#include "metatrace/symbolic/sym_float.h"

#include <functional>
#include <map>
#include <string>

namespace metatrace {

/// Values for symbols, by name.
using Bindings = std::map<std::string, int64_t, std::less<>>;

/// What Python would compute from the printed formula, in time linear in its distinct subexpressions.
/// Throws InputError for an unbound symbol, and ShapeError on division by zero or a result beyond 64 bits.
int64_t evaluate(SymInt value, const Bindings& bindings);
bool evaluate(SymBool value, const Bindings& bindings);
double evaluate(SymFloat value, const Bindings& bindings);

}  // namespace metatrace
