#pragma once

#include "metatrace/symbolic/sym_float.h"

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace metatrace {

/// Prints formulas as Python expressions. A subexpression longer than the limit is given a name, `d0`, `d1`, ..., so
/// the text grows linearly with the number of distinct subexpressions.
class Printer {
public:
  struct Definition {
    std::string name;
    std::string text;
  };

  explicit Printer(size_t longestInline = 72);
  Printer(const Printer&) = delete;
  Printer& operator=(const Printer&) = delete;
  ~Printer();

  /// The text lasts as long as the printer. A long number becomes a name; a condition is written out at its top level.
  std::string_view print(const SymScalar& value);

  /// Each uses only symbols and the definitions before it.
  const std::vector<Definition>& definitions() const;

private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace metatrace
