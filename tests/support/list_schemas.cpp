#include "metatrace/ops/rule_table.h"

#include <fmt/core.h>

int main() {  // NOLINT(bugprone-exception-escape): a malformed schema should stop the test
  for (const metatrace::Rule* rule : metatrace::RuleTable::builtin().all())
    fmt::print("{}{}\n", rule->name, rule->schema.text());
}
