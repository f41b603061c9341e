#include "aten/pooling/pooling.h"

#include "aten/families.h"
#include "aten/scratch.h"
#include "aten/views.h"

namespace metatrace::aten {

Strides pooledStrides(OpCall& op, const MetaTensor& self, const Dims& sizes, size_t count, KeepsFormat keeps) {
  if (self.hasCanonicalStrides() || sizes.size() != count + 2) return {contiguousStrides(sizes)};
  if (count > 1) return resultFormat(op, self, sizes, keeps).strides(sizes);
  Dims image = sizes;
  image.insertAt(2, 1);
  Strides strides = pooledStrides(op, unsqueeze(op, self, 2), image, 2, keeps);
  strides.values.eraseAt(2);
  return strides;
}

void returnWithIndices(OpCall& op, const Dims& sizes, const Strides& strides, DType dtype) {
  op.returns(op.newDense(sizes, strides, dtype), op.newDense(sizes, strides, DType::Int64));
}

void requireIndices(OpCall& op, const Dims& sizes) {
  const MetaTensor& indices = op.tensor("indices");
  op.require(indices.dtype() == DType::Int64, "the indices must be int64, not {}", indices.dtype());
  op.requireEqual(indices.sizes(), sizes, "the sizes of the indices and of the pooled tensor");
}

RuleTable::Entry addSpatialRule(RuleTable& rules, size_t count, std::string_view name, std::string_view schema,
                                void (*rule)(OpCall&, size_t)) {
  return rules.add(fmt::format(fmt::runtime(name), count), fmt::format(fmt::runtime(schema), count),
                   [=](OpCall& op) { rule(op, count); });
}

CountFunction pooledCopy(size_t count) {
  // A sequence is pooled as an image of one row.
  return [count](OpCall& op) { return imageCopyBytes(count == 1 ? unsqueeze(op, op.tensor(0), -2) : op.tensor(0)); };
}

void registerPoolingRules(RuleTable& rules) {
  registerAdaptivePoolRules(rules);
  registerGridRules(rules);
  registerRegionRules(rules);
  registerUpsampleRules(rules);
  registerWindowPoolRules(rules);
}

}  // namespace metatrace::aten
