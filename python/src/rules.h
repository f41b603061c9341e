#pragma once

// Rules that users write in Python.

#include "metatrace/ops/fixed_lists.h"
#include "metatrace/ops/rule_table.h"
#include "objects.h"

namespace metatrace::python {

/// The built-in rules with the users' so far, or null if there are none of theirs. Call it with the GIL.
/// A later registration makes a new table, so a graph keeps the rules that it was built with.
std::shared_ptr<const RuleTable> registeredRules();

inline const RuleTable& tableOf(const std::shared_ptr<const RuleTable>& rules) {
  return rules ? *rules : RuleTable::builtin();
}

/// Arguments in the schema's order, as Python passes them: by position, and by keyword. `int[2]` is always a list.
template <class Convert>
std::pair<nb::list, nb::dict> splitArguments(const Schema& schema, std::span<const Arg> args, const Convert& convert) {
  ArgArena lists;
  nb::list positional;
  nb::dict keywords;
  for (size_t i = 0; i < args.size(); ++i) {
    const Parameter& parameter = schema.parameters()[i];
    const nb::object value = convert(expandLoneItem(parameter, args[i], lists));
    if (parameter.isKeywordOnly)
      keywords[toText(parameter.name)] = value;
    else
      positional.append(value);
  }
  return {positional, keywords};
}

}  // namespace metatrace::python
