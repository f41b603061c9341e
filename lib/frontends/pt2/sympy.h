#pragma once

// Formulas as sympy's `srepr` writes them: `Mul(Integer(32), Symbol('s53', positive=True, integer=True))`.

#include "metatrace/symbolic/sym_float.h"

#include <llvm/ADT/STLFunctionalExtras.h>

#include <string_view>

namespace metatrace::pt2 {

/// Gives a symbol's value from its name and the text of its assumptions, such as `, positive=True`.
using SymbolResolver = llvm::function_ref<SymScalar(std::string_view name, std::string_view assumptions)>;

/// Throws InputError if the text is malformed or nested more than 1,000 deep, Unsupported for a function that has no
/// formula here, and ShapeError if it divides by zero or overflows.
SymScalar parseSympy(std::string_view text, SymbolResolver resolve);

}  // namespace metatrace::pt2
