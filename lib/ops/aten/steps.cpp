#include "aten/steps.h"

#include "aten/elementwise.h"
#include "broadcast.h"

namespace metatrace::aten {

DType inexactType(DType dtype) { return isInexact(dtype) ? dtype : kDefaultFloat; }

MetaTensor Steps::number(DType dtype) const {
  return MetaTensor::strided(op_.env(), {.dtype = dtype, .isWrappedNumber = true});
}

MetaTensor Steps::combine(const MetaTensor& a, const MetaTensor& b) const {
  const DType dtype = resultType({&a, &b});
  return step({&a, &b}, dtype, dtype);
}

MetaTensor Steps::subtract(const MetaTensor& a, const MetaTensor& b) const {
  op_.require(a.dtype() != DType::Bool && b.dtype() != DType::Bool, "bool cannot be subtracted");
  return combine(a, b);
}

MetaTensor Steps::divide(const MetaTensor& a, const MetaTensor& b) const {
  const DType dtype = inexactType(resultType({&a, &b}));
  return step({&a, &b}, dtype, dtype);
}

MetaTensor Steps::negate(const MetaTensor& self) const {
  op_.require(self.dtype() != DType::Bool, "bool cannot be negated");
  return map({&self}, self.dtype());
}

MetaTensor Steps::function(const MetaTensor& self) const {
  const DType dtype = inexactType(self.dtype());
  return step({&self}, dtype, dtype);
}

void Steps::requireUpdate(const MetaTensor& self, const MetaTensor& other) const {
  op_.require(broadcastsTo(other.sizes(), self.sizes()), "{} does not broadcast to {}", other, self);
  const DType dtype = resultType({&self, &other});
  op_.require(canCast(dtype, self.dtype()), "{} cannot be cast to {}", dtype, self.dtype());
}

MetaTensor Steps::step(const TensorList& operands, DType dtype, std::optional<DType> computeType) const {
  if (choosesLayouts_) return elementwise(op_, operands, dtype, computeType);
  Dims sizes;
  for (const MetaTensor* operand : operands) sizes = broadcastSizes(op_, sizes, operand->sizes());
  return op_.newContiguous(sizes, dtype);
}

}  // namespace metatrace::aten
