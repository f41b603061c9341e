#include "metatrace/graph/record_check.h"

#include "interpreter.h"
#include "metatrace/tensor/strides.h"

#include <llvm/ADT/DenseSet.h>

namespace metatrace {
namespace {

class Comparison {
public:
  explicit Comparison(const Inference& inference)
      : inference_(inference), env_(inference.env), substitution_(env_, inference.bindings) {
    // Any other symbol that the inference uses kept its identity, and is found by that.
    for (const Symbol& symbol : inference.graph->env.symbols())
      if (!substitution_.isBound(symbol.value) && (symbol.isUnbacked || !env_.findSymbol(symbol.name)))
        unmatched_.insert(symbol.value.node());
  }

  std::optional<RecordDifference> compare(ValueId id) {
    const Record* record = inference_.graph->recordOf(id);
    const Inferred& value = inference_.values[id];
    if (!record || value.status != Inferred::Status::Exact) return std::nullopt;
    id_ = id;
    try {
      const auto* tensor = std::get_if<TensorRecord>(record);
      if (tensor && value.tensor()) return compareTensors(*tensor, *value.tensor());
      const auto* type = std::get_if<TypeRecord>(record);
      if (type && value.tensor()) return compareWithType(*type, *value.tensor());
      const auto* scalar = std::get_if<SymScalar>(record);
      if (scalar && value.scalar()) return compareScalars(*scalar, *value.scalar());
    } catch (const Error&) {
      return std::nullopt;  // The record has no meaning at these sizes.
    }
    return std::nullopt;
  }

private:
  /// Empty if the formula holds a symbol that stands for nothing in the inference.
  std::optional<SymScalar> translate(const SymScalar& recorded) {
    if (!unmatched_.empty())
      for (const SymInt symbol : freeSymbols(recorded))
        if (unmatched_.contains(symbol.node())) return std::nullopt;
    return substitution_(recorded);
  }

  /// A size that cannot be translated is taken from `inferred`, so that it never differs.
  Dims translate(const Dims& recorded, const Dims& inferred) {
    Dims result;
    for (size_t i = 0; i < recorded.size(); ++i)
      result.push_back(asInt(translate(recorded[i]).value_or(i < inferred.size() ? inferred[i] : SymInt(-1))));
    return result;
  }

  /// Data has no example, so a difference that involves it must be proved.
  bool differs(SymBool agrees) const {
    return env_.dependsOnData(agrees) ? env_.prove(agrees) == Truth::False : !env_.likely(agrees);
  }

  template <class T>
  RecordDifference difference(std::string_view field, const T& recorded, const T& inferred) const {
    return {id_, field, toString(recorded), toString(inferred)};
  }

  std::optional<RecordDifference> compareScalars(const SymScalar& record, const SymScalar& inferred) {
    const SymScalar recorded = translate(record).value_or(inferred);
    if (std::holds_alternative<SymFloat>(recorded) || std::holds_alternative<SymFloat>(inferred)) return std::nullopt;
    if (std::holds_alternative<SymBool>(inferred) && !asBool(inferred).isConstant()) return std::nullopt;
    if (!differs(asInt(recorded) == asInt(inferred))) return std::nullopt;
    return difference("value", recorded, inferred);
  }

  std::optional<RecordDifference> compareWithType(const TypeRecord& record, const MetaTensor& inferred) {
    if (record.dtype != inferred.dtype()) return difference("dtype", record.dtype, inferred.dtype());
    if (!record.sizes) return std::nullopt;
    if (std::ssize(*record.sizes) != inferred.rank())
      return difference("rank", SymInt(record.sizes->size()), SymInt(inferred.rank()));
    Dims sizes = translate(*record.sizes, inferred.sizes());
    for (int64_t dim = 0; dim < inferred.rank(); ++dim)
      if (sizes[dim].isSameAs(Container::kVaries)) sizes[dim] = inferred.size(dim);
    return differs(areEqual(sizes, inferred.sizes())) ? std::optional(difference("sizes", sizes, inferred.sizes()))
                                                      : std::nullopt;
  }

  std::optional<RecordDifference> compareTensors(const TensorRecord& record, const MetaTensor& inferred) {
    if (record.meta.dtype != inferred.dtype()) return difference("dtype", record.meta.dtype, inferred.dtype());
    if (record.device.type != inferred.device().type) return difference("device", record.device, inferred.device());
    const Dims sizes = translate(record.meta.sizes, inferred.sizes());
    if (differs(areEqual(sizes, inferred.sizes()))) return difference("sizes", sizes, inferred.sizes());
    const SymBool isEmpty = inferred.numel() == 0;

    const Dims strides = translate(record.meta.strides, inferred.strides());
    for (int64_t dim = 0; dim < inferred.rank(); ++dim)
      if (differs(isEmpty | (inferred.size(dim) == 1) | (strides[dim] == inferred.stride(dim))))
        return difference("strides", strides, inferred.strides());
    if (!inference_.graph->hasRecordedOffsets) return std::nullopt;
    const SymInt offset = asInt(translate(record.meta.offset).value_or(inferred.offset()));
    if (differs(isEmpty | (offset == inferred.offset()))) return difference("offset", offset, inferred.offset());
    return std::nullopt;
  }

  const Inference& inference_;
  ShapeEnv env_;
  Substitution substitution_;
  llvm::DenseSet<const detail::Node*> unmatched_;
  ValueId id_ = kNoId;
};

}  // namespace

std::vector<RecordDifference> compareWithRecords(const Inference& inference) {
  Comparison comparison(inference);
  std::vector<RecordDifference> differences;
  for (const Node& node : inference.graph->nodes)
    forEachValue(node.outputs, [&](ValueId value) {
      if (std::optional<RecordDifference> found = comparison.compare(value)) differences.push_back(std::move(*found));
    });
  return differences;
}

}  // namespace metatrace
