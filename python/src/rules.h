#pragma once

// Rules that users write in Python.

#include "metatrace/ops/rule_table.h"

namespace metatrace::python {

/// The built-in rules with the users' so far, or null if there are none of theirs. Call it with the GIL.
/// A later registration makes a new table, so a graph keeps the rules that it was built with.
std::shared_ptr<const RuleTable> registeredRules();

inline const RuleTable& tableOf(const std::shared_ptr<const RuleTable>& rules) {
  return rules ? *rules : RuleTable::builtin();
}

}  // namespace metatrace::python
