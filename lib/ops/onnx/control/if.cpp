// `If`. Each branch runs in a scope that supposes its side of the condition, and the results are merged.

#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/modes.h"
#include "onnx/control/subgraphs.h"
#include "regions/merger.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

bool differInRank(const Inferred& a, const Inferred& b) {
  return a.tensor() && b.tensor() && a.tensor()->rank() != b.tensor()->rank();
}

MetaTensor mergeTensors(ShapeEnv& env, SymBool condition, const MetaTensor& a, const MetaTensor& b) {
  if (a.isSameAs(b)) return a;
  Merger merger(env, condition, {});
  Dims sizes;
  for (int64_t dim = 0; dim < a.rank(); ++dim) sizes.push_back(merger.mergeSizes(a.size(dim), b.size(dim)));
  MetaTensor merged = packedTensor(env, sizes, a.dtype());
  const std::span<const SymScalar> first = storedElements(a);
  const std::span<const SymScalar> second = storedElements(b);
  if (!isIntegerOrBool(a.dtype()) || !merged.numel().isSameAs(first.size()) || second.size() != first.size())
    return merged;
  std::vector<SymScalar> elements;
  for (const auto& [x, y] : llvm::zip(first, second))
    elements.push_back(a.dtype() == DType::Bool ? SymScalar((condition & asBool(x)) | ((!condition) & asBool(y)))
                                                : SymScalar(select(condition, asInt(x), asInt(y))));
  storeElements(merged, std::move(elements));
  return merged;
}

/// It has the items of both, and those of the branch that is not taken count 0.
SharedContainer mergeContainers(ShapeEnv& env, SymBool condition, Container a, const Container& b) {
  a.isPresent = (condition & a.isPresent) | ((!condition) & b.isPresent);
  const SymInt length = a.length();
  // Each merge would double the runs, so more than a few are blended.
  constexpr size_t kMostMerged = 8;
  auto isSame = [](const Container::Run& x, const Container::Run& y) {
    return x.count.isSameAs(y.count) && x.sizes && y.sizes && areEqual(*x.sizes, *y.sizes).isTrue();
  };
  if (std::ranges::equal(a.runs, b.runs, isSame)) return shareContainer(env, std::move(a));
  const bool areMany = a.runs.size() + b.runs.size() > kMostMerged;
  for (Container::Run& run : a.runs) run.count = select(condition, run.count, 0);
  for (const Container::Run& run : b.runs) a.runs.push_back({select(condition, 0, run.count), run.sizes});
  SharedContainer merged = shareContainer(env, a);
  if (merged->runs.size() != 1 && !areMany) return merged;
  a.runs = {{select(condition, length, b.length()), blendRuns(env, merged->runs).sizes}};
  return shareContainer(env, std::move(a));
}

Inferred mergeResults(RegionCall& call, SymBool condition, const Inferred& a, const Inferred& b) {
  if (!a.isKnown() || !b.isKnown()) return a.isKnown() ? b : a;
  Inferred merged = a.status == Inferred::Status::Exact ? b : a;
  const Container* first = a.container();
  const Container* second = b.container();
  if (first && second && first->dtype == second->dtype && first->isSequence == second->isSequence &&
      first->isOptional == second->isOptional) {
    merged.result = mergeContainers(call.env(), condition, *first, *second);
  } else if (!a.tensor() || !b.tensor() || a.tensor()->dtype() != b.tensor()->dtype()) {
    merged = call.unknownResult("its branches return values of different types");
  } else if (differInRank(a, b)) {
    merged = call.unknownResult(fmt::format("its condition picks between {} and {}", *a.tensor(), *b.tensor()));
    merged.unrankedDType = a.tensor()->dtype();
  } else {
    merged.result = mergeTensors(call.env(), condition, *a.tensor(), *b.tensor());
  }
  return merged;
}

Values runIf(RegionCall& call) {
  ShapeEnv& env = call.env();
  const SymBool condition = asBool(onlyElement(env, call.operand(call.arg(0)), DType::Bool));
  auto blockOf = [&](bool isFirst) { return call.arg(isFirst ? 1 : 2).graph(); };
  auto run = [&](bool isFirst) {
    Values results = call.runBlock(blockOf(isFirst), call.operands(call.arg(isFirst ? 3 : 4).list()));
    call.noteCondition(blockOf(isFirst), true);
    return results;
  };
  if (const Truth truth = env.prove(condition); truth != Truth::Unknown) return run(truth == Truth::True);

  Values first, second;
  auto runInto = [&](Values& results, bool isFirst) {
    return call.suppose(isFirst ? condition : !condition, "a branch", [&] {
      results = run(isFirst);
      return true;
    });
  };
  if (!runInto(first, true)) return run(false);
  if (!runInto(second, false)) return first;
  if (first.size() != second.size()) throw InputError("the branches of an If return different numbers of values");
  auto noteTaken = [&](SymBool takesFirst) {
    call.noteCondition(blockOf(true), takesFirst);
    call.noteCondition(blockOf(false), !takesFirst);
  };
  noteTaken(condition);

  // No formula follows a change of rank, so where sizes alone decide, a guard picks the general case.
  for (size_t i = 0; i < first.size() && currentModes().guardsRanks && !env.dependsOnData(condition); ++i) {
    if (!differInRank(first[i], second[i])) continue;
    const bool takesFirst = env.decide(condition, "the branches differ in rank");
    noteTaken(takesFirst);
    return takesFirst ? first : second;
  }
  for (size_t i = 0; i < first.size(); ++i) first[i] = mergeResults(call, condition, first[i], second[i]);
  return first;
}

}  // namespace

void registerIf(RuleTable& rules) {
  rules
      .add("onnx.If.1", "(Tensor cond, *, Any then_branch, Any else_branch, Any[] then_branch_captures, "
                        "Any[] else_branch_captures) -> Any[]")
      .region({Region::Kind::Branch, runIf});
}

}  // namespace metatrace::onnx
