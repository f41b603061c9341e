// `torch.cond`. Each branch runs in a scope that supposes its side of the predicate, and the results are merged.

#include "aten/higher_order/higher_order.h"
#include "metatrace/ops/builtin_regions.h"
#include "regions/call_builtin.h"
#include "regions/merger.h"

namespace metatrace {

SymBool truthOfPredicate(ShapeEnv& env, const Inferred& predicate) {
  if (const std::optional<SymScalar> scalar = predicate.scalar()) return asBool(*scalar);
  if (!predicate.tensor()) return env.newUnbacked({0, 1}, "a predicate that is not known") == 1;
  return std::get<SymBool>(callBuiltin(env, "aten.is_nonzero.default", {Arg(predicate.tensor())}));
}

namespace aten {
namespace {

/// While it lives, operands may be written to by a branch that is not taken. Then it forgets what they were given.
class UncertainWrites {
public:
  UncertainWrites(RegionCall& call, std::span<const Arg> operands) {
    for (const Arg& operand : operands)
      if (const Inferred value = call.operand(operand); value.tensor())
        versions_.emplace_back(value.tensor()->storage(), value.tensor()->storage()->version());
  }
  UncertainWrites(const UncertainWrites&) = delete;
  UncertainWrites& operator=(const UncertainWrites&) = delete;
  ~UncertainWrites() {
    for (const auto& [storage, version] : versions_)
      if (storage->version() != version) storage->contents().reset();
  }

private:
  std::vector<std::pair<std::shared_ptr<Storage>, uint32_t>> versions_;
};

/// Empty if the branch fails at every size that selects it.
std::optional<std::vector<Inferred>> runBranch(RegionCall& call, BlockId block, std::span<const Arg> operands,
                                               SymBool premise) {
  const UncertainWrites writes(call, operands);
  std::optional<std::vector<Inferred>> outputs;
  call.suppose(premise, "a branch", [&] {
    outputs = call.runBlock(block, call.operands(operands));
    return true;
  });
  call.noteCondition(block, outputs ? premise : false);
  return outputs;
}

std::vector<Inferred> runCond(RegionCall& call) {
  ShapeEnv& env = call.env();
  const SymBool predicate = truthOfPredicate(env, call.operand(call.arg(0)));
  const std::span<const Arg> operands = call.arg(3).list();
  const BlockId whenTrue = call.arg(1).graph();
  const BlockId whenFalse = call.arg(2).graph();

  auto always = [&](BlockId block, std::vector<Inferred> results) {
    call.noteCondition(block, true);
    return results;
  };
  auto runAlways = [&](BlockId block) { return always(block, call.runBlock(block, call.operands(operands))); };
  if (env.prove(predicate) == Truth::False) return runAlways(whenFalse);
  if (env.proves(predicate)) return runAlways(whenTrue);
  std::optional<std::vector<Inferred>> first = runBranch(call, whenTrue, operands, predicate);
  if (!first) return runAlways(whenFalse);
  if (env.proves(predicate)) return always(whenTrue, *first);
  const std::optional<std::vector<Inferred>> second = runBranch(call, whenFalse, operands, !predicate);
  if (!second) return always(whenTrue, *first);
  if (first->size() != second->size()) throw InputError("the branches of a cond return different numbers of values");

  Merger merger(env, predicate, call.operands(operands));
  for (size_t i = 0; i < first->size(); ++i) (*first)[i] = merger.merge((*first)[i], (*second)[i]);
  return *first;
}

}  // namespace

void registerCond(RuleTable& rules) {
  rules.add(kCondOperator, "(Any pred, Any true_fn, Any false_fn, Any[] operands) -> Any[]")
      .region({Region::Kind::Branch, runCond});
}

}  // namespace aten
}  // namespace metatrace
