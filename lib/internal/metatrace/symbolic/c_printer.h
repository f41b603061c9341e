#pragma once

#include "metatrace/symbolic/sym_float.h"

#include <memory>
#include <string>
#include <string_view>

namespace metatrace {

/// Prints formulas as C99 statements, one for each distinct subexpression. Every integer and condition is an `int64_t`
/// with Python's value, or `MT_UNDEFINED` where that divides by zero or overflows, so nothing traps.
class CPrinter {
public:
  CPrinter();
  CPrinter(const CPrinter&) = delete;
  CPrinter& operator=(const CPrinter&) = delete;
  ~CPrinter();

  /// Says which C expression a symbol is.
  void bind(SymInt symbol, std::string expression);
  bool isBound(SymInt symbol) const;
  /// A variable or a literal. Throws InputError for a symbol that is not bound.
  std::string print(const SymScalar& value);
  /// The statements that the results of `print` need, since the last call of this.
  std::string takeStatements();
  /// The includes and inline functions that all statements so far need. Several may go in one file.
  std::string prelude() const;

private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace metatrace
