// Running a rule, and the in-place and `out=` forms that are derived from it.

#include "autocast.h"
#include "metatrace/ops/op_call.h"
#include "operands.h"

namespace metatrace {

void OpCall::requireWritable(const MetaTensor& destination, const MetaTensor& result, Writing writing) {
  require(writing.casts ? canCast(result.dtype(), destination.dtype()) : result.dtype() == destination.dtype(),
          "a result of {} cannot be stored in a tensor of {}", result.dtype(), destination.dtype());
  if (writing.allowsExpanded || destination.hasCanonicalStrides()) return;
  for (int64_t dim = 0; dim < destination.rank(); ++dim)
    if (destination.stride(dim).isSameAs(0))
      require((destination.size(dim) <= 1) | (destination.numel() == 0),
              "the tensor written to is expanded along dimension {}, so its elements share memory", dim);
}

MetaTensor OpCall::writeInPlace(const MetaTensor& destination, const MetaTensor& result, Writing writing) {
  require(areEqual(destination.sizes(), result.sizes()), "a result of sizes {} cannot be stored in place in sizes {}",
          result.sizes(), destination.sizes());
  requireWritable(destination, result, writing);
  if (!result.requiresGrad() || destination.requiresGrad()) return destination;
  TensorMeta meta = destination.meta();
  meta.requiresGrad = true;
  return destination.changed(std::move(meta));
}

MetaTensor OpCall::writeOut(const MetaTensor& destination, const MetaTensor& result, Writing writing) {
  if (decide(areEqual(destination.sizes(), result.sizes()), "whether the out= tensor is resized")) {
    requireWritable(destination, result, writing);
    return destination;
  }
  TensorMeta meta = destination.meta();
  meta.sizes = result.sizes();
  meta.strides = writing.resizesContiguous ? contiguousStrides(meta.sizes) : result.strides();
  meta.hasExactUnitStrides = writing.resizesContiguous ? SymBool(true) : result.meta().hasExactUnitStrides;
  destination.storage()->growTo(extentInBytes(meta));
  MetaTensor resized = destination.changed(std::move(meta));
  requireWritable(resized, result, writing);
  return resized;
}

void applyRule(const Rule& rule, ShapeEnv& env, std::span<const Arg> args, std::vector<Result>& results) {
  ArgArena casts;
  args = applyAutocast(rule, env, args, casts);

  const size_t first = results.size();
  OpCall op(rule, env, args, results);
  rule.function(op);

  for (size_t i = 0; first + i < results.size() && op.destination(i); ++i) {
    auto* result = std::get_if<MetaTensor>(&results[first + i]);
    if (!result) continue;
    *result = rule.form == Rule::Form::InPlace ? op.writeInPlace(*op.destination(i), *result, rule.writing)
                                               : op.writeOut(*op.destination(i), *result, rule.writing);
  }
  if (!rule.writesData) return;
  for (size_t i = 0; i < args.size(); ++i)
    if (rule.schema.parameters()[i].isMutated)
      forEachTensor(args.subspan(i, 1), [](const MetaTensor& tensor) { tensor.storage()->noteWrite(); });
}

}  // namespace metatrace
