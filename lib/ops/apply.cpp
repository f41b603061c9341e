// Running a rule, and the in-place and `out=` forms that are derived from it.

#include "autocast.h"
#include "devices.h"
#include "metatrace/ops/op_call.h"
#include "metatrace/tensor/contents.h"

namespace metatrace {
namespace {

struct Write {
  Storage* storage;
  uint32_t versionBefore;
};

InlineVector<Write> writesOf(const Rule& rule, std::span<const Arg> args) {
  InlineVector<Write> writes;
  for (size_t i = 0; i < args.size(); ++i)
    if (rule.schema.parameters()[i].isMutated)
      forEachTensor(args.subspan(i, 1), [&](const MetaTensor& tensor) {
        writes.push_back({tensor.storage().get(), tensor.storage()->version()});
      });
  return writes;
}

/// What a derived form is about to store in its first destination, if that is known. It is not where another operand
/// overlaps the destination, since a kernel may then read what it has just written.
std::optional<std::vector<SymScalar>> elementsWritten(const OpCall& op, std::span<const Arg> args,
                                                      std::span<const Result> results) {
  const MetaTensor* destination = op.destination();
  const MetaTensor* result = destination && !results.empty() ? std::get_if<MetaTensor>(&results.front()) : nullptr;
  if (!result || !result->storage()->contents() || result->sharesStorageWith(*destination)) return std::nullopt;
  bool overlaps = false;
  forEachTensor(args, [&](const MetaTensor& operand) {
    overlaps |= operand.sharesStorageWith(*destination) && !operand.isSameAs(*destination);
  });
  return overlaps ? std::nullopt : elementsOf(*result);
}

/// Replaces each result of a derived form by the destination that it is stored in.
void storeResults(OpCall& op, std::span<Result> results) {
  const Rule& rule = op.rule();
  for (size_t i = 0; i < results.size() && op.destination(i); ++i)
    if (auto* result = std::get_if<MetaTensor>(&results[i]))
      *result = rule.form == Rule::Form::InPlace ? op.writeInPlace(*op.destination(i), *result, rule.writing)
                                                 : op.writeOut(*op.destination(i), *result, rule.writing);
}

}  // namespace

void OpCall::requireWritable(const MetaTensor& destination, const MetaTensor& result, Writing writing) {
  require(writing.casts ? canCast(result.dtype(), destination.dtype()) : result.dtype() == destination.dtype(),
          "a result of {} cannot be stored in a tensor of {}", result.dtype(), destination.dtype());
  if (writing.allowsExpanded || destination.hasCanonicalStrides()) return;
  for (int64_t dim = 0; dim < destination.rank(); ++dim) {
    const SymInt stride = destination.stride(dim);
    if (proves(stride > 0)) continue;
    const SymBool repeats = (stride == 0) & (destination.size(dim) > 1) & (destination.numel() != 0);
    if (stride.isSameAs(0) || (!env_.dependsOnData(repeats) && env_.likely(repeats)))
      require(!repeats, "the tensor written to is expanded along dimension {}, so its elements share memory", dim);
    else if (!env_.dependsOnData(repeats))
      decideLayout(repeats, "whether the tensor written to is expanded");
  }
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
  // It has the result's sizes afterwards either way, so only its strides hang on whether it had them before.
  const bool isCopiedInto = destination.isConj() || destination.isNeg();
  const SymBool fits = writing.restrides && !isCopiedInto ? false : areEqual(destination.sizes(), result.sizes());
  if (proves(fits)) {
    requireWritable(destination, result, writing);
    return destination;
  }
  TensorMeta meta = destination.meta();
  meta.sizes = result.sizes();
  const bool isContiguous = writing.resizesContiguous || isCopiedInto;
  meta.strides = isContiguous ? contiguousStrides(meta.sizes) : result.strides();
  meta.hasExactUnitStrides = isContiguous ? SymBool(true) : result.meta().hasExactUnitStrides;
  if (const bool isOpen = env_.dependsOnData(fits);
      isOpen || decideLayout(fits, "whether the out= tensor is resized")) {
    const SymBool keeps = isOpen ? fits : SymBool(true);
    for (int64_t dim = 0; dim < result.rank(); ++dim)
      meta.strides[dim] = select(keeps, destination.stride(dim), meta.strides[dim]);
    meta.hasExactUnitStrides = (keeps & destination.meta().hasExactUnitStrides) | ((!keeps) & meta.hasExactUnitStrides);
  }
  destination.storage()->growTo(extentInBytes(meta));
  MetaTensor resized = destination.changed(std::move(meta));
  requireWritable(resized, result, writing);
  return resized;
}

void applyRule(const Rule& rule, ShapeEnv& env, std::span<const Arg> args, std::vector<Result>& results) {
  const size_t first = results.size();
  OpCall op(rule, env, args, results);
  if (runUnderAutocast(op)) return;
  checkDevices(op, args);
  if (!rule.writesData) return rule.function(op);

  const InlineVector<Write> writes = writesOf(rule, args);
  rule.function(op);
  const std::span<Result> own = std::span(results).subspan(first);
  const std::optional<std::vector<SymScalar>> elements = elementsWritten(op, args, own);
  storeResults(op, own);
  if (!op.writes()) return;
  // A rule that is made of others has had its writes counted by them.
  for (const Write& write : writes)
    if (write.storage->version() == write.versionBefore) write.storage->noteWrite();
  if (elements) setElements(std::get<MetaTensor>(own.front()), *elements);
}

}  // namespace metatrace
