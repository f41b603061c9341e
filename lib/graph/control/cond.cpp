// `torch.cond`. Each branch runs in a scope that supposes its side of the predicate, and the results are merged.

#include "control/control.h"
#include "metatrace/tensor/strides.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

using Status = Inferred::Status;

class Merger {
public:
  Merger(ShapeEnv& env, SymBool predicate, std::vector<Inferred> operands)
      : env_(env), predicate_(predicate), operands_(std::move(operands)) {}

  Inferred merge(const Inferred& a, const Inferred& b) {
    if (!a.isKnown() || !b.isKnown()) return a.isKnown() ? b : a;
    if (a.result.index() != b.result.index()) throw Unsupported("its branches return values of different kinds");
    Inferred merged = a.status == Status::Exact ? b : a;
    if (a.tensor())
      merged.result = mergeTensors(*a.tensor(), *b.tensor());
    else if (const auto* integer = std::get_if<SymInt>(&a.result))
      merged.result = mergeSizes(*integer, std::get<SymInt>(b.result));
    else if (const auto* truth = std::get_if<SymBool>(&a.result))
      merged.result = (predicate_ & *truth) | ((!predicate_) & std::get<SymBool>(b.result));
    else if (const auto* real = std::get_if<SymFloat>(&a.result);
             std::holds_alternative<Complex>(a.result) || (real && !real->isSameAs(std::get<SymFloat>(b.result))))
      throw Unsupported("its branches return different floats");
    return merged;
  }

private:
  struct MergedStorage {
    const Storage *a, *b;
    std::shared_ptr<Storage> merged;
  };

  /// Where data picks the branch, the size is a new unbacked symbol, which a runtime can read off the result.
  SymInt mergeSizes(SymInt a, SymInt b) {
    if (env_.proves(a == b)) return a;
    const SymInt chosen = select(predicate_, a, b);
    if (!env_.dependsOnData(predicate_)) return chosen;
    constexpr std::string_view kMeaning = "a size that depends on the branch taken";
    const SymInt size = env_.newUnbacked(env_.range(chosen), kMeaning);
    env_.assume(((!predicate_) | (size == a)) & (predicate_ | (size == b)), kMeaning);
    return size;
  }

  bool isOperand(const Storage* storage) const {
    return llvm::any_of(operands_,
                        [&](const Inferred& x) { return x.tensor() && x.tensor()->storage().get() == storage; });
  }

  /// One storage if the branches agree on what the result shares with. Otherwise sharing hangs on the predicate.
  std::shared_ptr<Storage> mergeStorages(const std::shared_ptr<Storage>& a, const std::shared_ptr<Storage>& b) {
    if (a == b) return a;
    bool agree = !isOperand(a.get()) && !isOperand(b.get());
    for (const MergedStorage& earlier : storages_) {
      if (earlier.a == a.get() && earlier.b == b.get()) return earlier.merged;
      agree &= earlier.a != a.get() && earlier.b != b.get();
    }
    std::shared_ptr<Storage> merged;
    if (agree) {
      merged = std::make_shared<Storage>(env_, a->device(), select(predicate_, a->nbytes(), b->nbytes()));
    } else {
      const bool takesFirst = env_.decideLayout(predicate_, "what the result shares its storage with");
      merged = takesFirst ? a : b;
      for (const MergedStorage& earlier : storages_)
        if (takesFirst ? earlier.a == a.get() : earlier.b == b.get()) merged = earlier.merged;
      merged->contents().reset();
    }
    storages_.push_back({a.get(), b.get(), merged});
    return merged;
  }

  MetaTensor mergeTensors(const MetaTensor& a, const MetaTensor& b) {
    if (a.dtype() != b.dtype() || a.rank() != b.rank() || a.device() != b.device() || a.isConj() != b.isConj() ||
        a.isNeg() != b.isNeg())
      throw Unsupported("its branches return " + toString(a) + " and " + toString(b) + ", which no one formula covers");
    TensorMeta meta = a.meta();
    for (int64_t dim = 0; dim < a.rank(); ++dim) {
      meta.sizes[dim] = mergeSizes(a.size(dim), b.size(dim));
      meta.strides[dim] = select(predicate_, a.stride(dim), b.stride(dim));
    }
    const Ints order = strideOrder(env_, a.meta());
    auto isDense = [&](const MetaTensor& x) {
      return env_.proves(areEqual(x.strides(), denseStrides(x.sizes(), order)));
    };
    if (isDense(a) && isDense(b)) meta.strides = denseStrides(meta.sizes, order);
    meta.offset = select(predicate_, a.offset(), b.offset());
    meta.hasExactUnitStrides &= b.meta().hasExactUnitStrides;
    meta.requiresGrad |= b.requiresGrad();
    return {std::move(meta), mergeStorages(a.storage(), b.storage()), a.sharesStorageWith(b) ? a.base() : MetaTensor()};
  }

  ShapeEnv& env_;
  SymBool predicate_;
  std::vector<Inferred> operands_;
  std::vector<MergedStorage> storages_;
};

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
  ShapeEnv& env = interpreter.env();
  const UncertainWrites writes(interpreter, operands);
  const uint32_t node = env.setCurrentNode(Origin::kNoNode);
  try {
    FactScope scope(env, premise);
    std::vector<Inferred> outputs = interpreter.runBlock(block, operands);
    scope.commit();
    env.setCurrentNode(node);
    return outputs;
  } catch (const NodeError& error) {
    env.setCurrentNode(node);
    const std::string_view message = error.what();
    if (!env.tryRequire(!premise, "otherwise a branch fails: " + std::string(message.substr(0, message.find('\n')))))
      throw;
    return std::nullopt;
  }
}

}  // namespace

SymBool truthOfPredicate(ShapeEnv& env, const Inferred& predicate) {
  if (const std::optional<SymScalar> scalar = predicate.scalar()) return asBool(*scalar);
  if (!predicate.tensor()) return env.newUnbacked({0, 1}, "a predicate that is not known") == 1;
  std::vector<Result> truth;
  applyRule(*RuleTable::builtin().find("aten.is_nonzero.default"), env, {{Arg(predicate.tensor())}}, truth);
  return std::get<SymBool>(truth.at(0));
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

  std::vector<Inferred> given;
  for (const Arg& operand : operands) given.push_back(interpreter.operand(operand));
  Merger merger(env, predicate, std::move(given));
  for (size_t i = 0; i < first->size(); ++i) (*first)[i] = merger.merge((*first)[i], (*second)[i]);
  return *first;
}

}  // namespace metatrace
