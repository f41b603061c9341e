#include "metatrace/graph/coverage.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

std::vector<KnownOperator> knownOperators(const RuleTable& rules) {
  std::vector<KnownOperator> known;
  for (const Rule* rule : rules.all()) known.push_back({rule->name, rule->schema.text()});
  return known;
}

std::vector<OperatorUse> operatorUses(const Inference& inference) {
  const std::span<const Node> nodes = inference.graph->calls();
  std::vector<std::string_view> reasons(nodes.size());
  for (const Gap& gap : inference.gaps) reasons[gap.node] = gap.reason;

  std::map<std::string_view, OperatorUse> byName;
  for (size_t id = 0; id < nodes.size(); ++id) {
    OperatorUse& use = byName.try_emplace(nodes[id].op, OperatorUse{nodes[id].op}).first->second;
    ++use.nodes;
    // A node that is never reached is no gap, but may be reached at other sizes.
    if (reasons[id].empty() && nodes[id].schema) continue;
    if (use.missing++ == 0) use.reason = reasons[id].empty() ? "there is no rule for it" : reasons[id];
  }
  std::vector<OperatorUse> uses;
  uses.reserve(byName.size());
  for (auto& [name, use] : byName) uses.push_back(std::move(use));
  return uses;
}

bool areCovered(std::span<const OperatorUse> uses) {
  return llvm::none_of(uses, [](const OperatorUse& use) { return use.missing != 0; });
}

}  // namespace metatrace
