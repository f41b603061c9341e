#pragma once

// Which operators can be inferred, and which of a model's cannot.

#include "metatrace/graph/propagate.h"

namespace metatrace {

struct KnownOperator {
  std::string_view name;
  std::string_view schema;
};

/// Sorted by name.
std::vector<KnownOperator> knownOperators(const RuleTable& rules = RuleTable::builtin());

struct OperatorUse {
  std::string_view name;
  size_t nodes = 0;
  /// How many of the nodes have no rule, or one that cannot be exact for their arguments.
  size_t missing = 0;
  /// Why the first of those is missing.
  std::string reason = {};
};

/// Each operator of the graph and its subgraphs, sorted by name.
std::vector<OperatorUse> operatorUses(const Inference& inference);
/// Whether every node can be inferred.
bool areCovered(std::span<const OperatorUse> uses);

}  // namespace metatrace
