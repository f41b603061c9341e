// `torch.cond`. Each branch runs in a scope that supposes its side of the predicate, and the results are merged.

#include "control/branching.h"
#include "control/control.h"

namespace metatrace {
namespace {

/// While it lives, operands may be written to by a branch that is not taken. Then it forgets what they were given.
class UncertainWrites {
public:
  UncertainWrites(Interpreter& interpreter, std::span<const Arg> operands) {
    for (const Arg& operand : operands)
      if (const Inferred value = interpreter.operand(operand); value.tensor())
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
std::optional<std::vector<Inferred>> runBranch(Interpreter& interpreter, BlockId block, std::span<const Arg> operands,
                                               SymBool premise) {
  const UncertainWrites writes(interpreter, operands);
  std::optional<std::vector<Inferred>> outputs;
  suppose(interpreter.env(), premise, "a branch", [&] {
    outputs = interpreter.runBlock(block, operands);
    return true;
  });
  return outputs;
}

}  // namespace

SymBool truthOfPredicate(ShapeEnv& env, const Inferred& predicate) {
  if (const std::optional<SymScalar> scalar = predicate.scalar()) return asBool(*scalar);
  if (!predicate.tensor()) return env.newUnbacked({0, 1}, "a predicate that is not known") == 1;
  return std::get<SymBool>(callBuiltin(env, "aten.is_nonzero.default", {Arg(predicate.tensor())}));
}

std::vector<Inferred> runCond(Interpreter& interpreter, const Node& node) {
  ShapeEnv& env = interpreter.env();
  const SymBool predicate = truthOfPredicate(env, interpreter.operand(node.args[0]));
  const std::span<const Arg> operands = node.args[3].list();
  const BlockId whenTrue = node.args[1].graph();
  const BlockId whenFalse = node.args[2].graph();

  if (env.prove(predicate) == Truth::False) return interpreter.runBlock(whenFalse, operands);
  if (env.proves(predicate)) return interpreter.runBlock(whenTrue, operands);
  std::optional<std::vector<Inferred>> first = runBranch(interpreter, whenTrue, operands, predicate);
  if (!first) return interpreter.runBlock(whenFalse, operands);
  if (env.proves(predicate)) return *first;
  const std::optional<std::vector<Inferred>> second = runBranch(interpreter, whenFalse, operands, !predicate);
  if (!second) return *first;
  if (first->size() != second->size()) throw InputError("the branches of a cond return different numbers of values");

  Merger merger(env, predicate, interpreter.operands(operands));
  for (size_t i = 0; i < first->size(); ++i) (*first)[i] = merger.merge((*first)[i], (*second)[i]);
  return *first;
}

}  // namespace metatrace
