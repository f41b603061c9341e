// `matmul` and `linear`. Eager picks among `mm`, `mv` and `bmm` by its operands' strides and `requires_grad`, but every
// path ends in a new contiguous tensor, so the choice needs no guard.

#include "aten/matmul/matmul.h"
#include "broadcast.h"
#include "flops.h"

namespace metatrace::aten {
namespace {

Dims batchSizes(const MetaTensor& tensor) {
  return std::span<const SymInt>(tensor.sizes()).first(std::max<int64_t>(tensor.rank() - 2, 0));
}

MetaTensor newProduct(OpCall& op, const MetaTensor& a, const MetaTensor& b, const Dims& sizes) {
  return conjugatedIf(sizes.empty() && a.isConj() && b.isConj(), op.newContiguous(sizes, b.dtype()));
}

void matmul(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  op.require(a.rank() > 0 && b.rank() > 0, "both inputs must have at least 1 dimension");
  op.requireEqual(a.size(-1), b.size(b.rank() > 1 ? -2 : 0), "inner sizes");
  if (a.rank() > 2 && b.rank() > 2)
    batchedProductType(op, a, b);
  else
    requireSameDType(op, a, b);
  Dims sizes = broadcastSizes(op, batchSizes(a), batchSizes(b));
  if (a.rank() > 1) sizes.push_back(a.size(-2));
  if (b.rank() > 1) sizes.push_back(b.size(-1));
  op.returns(newProduct(op, a, b, sizes));
}

/// Where eager flattens the input and hands the bias to `addmm`. Elsewhere it adds the bias in place.
SymBool fusesBias(OpCall& op, const MetaTensor& input, const MetaTensor& bias) {
  if (input.rank() == 2 || op.destination()) return input.rank() == 2;
  SymInt longDims = 0;
  for (const SymInt size : bias.sizes()) longDims += asInt(size != 1);
  return ((bias.rank() == 1) | (longDims == 1)) & isContiguous(bias) & isContiguous(input);
}

SymBool acceptsBias(OpCall& op, const MetaTensor& input, const MetaTensor& bias, const Dims& sizes) {
  const bool isSameType = bias.dtype() == input.dtype();
  const bool hasMatrix = std::ssize(sizes) == input.rank();
  const SymBool adds = broadcastsTo(bias.sizes(), sizes);
  if (isSameType && hasMatrix && bias.rank() <= 1) return adds;

  const SymBool isFused = fusesBias(op, input, bias);
  const SymBool fitsUnfused = canCast(bias.dtype(), input.dtype()) & adds;
  if (!isSameType || !hasMatrix) return fitsUnfused & !isFused;
  const SymInt rows = product(std::span<const SymInt>(sizes).first(sizes.size() - 1));
  return (isFused & broadcastsTo(bias.sizes(), {rows, sizes.back()})) | (fitsUnfused & !isFused);
}

void linear(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor& weight = op.tensor(1);
  op.require(input.rank() > 0, "the input must have at least 1 dimension");
  op.require(weight.rank() == 1 || weight.rank() == 2, "the weight must have 1 or 2 dimensions, not {}", weight.rank());
  op.requireEqual(input.size(-1), weight.size(-1), "the input's and the weight's features");
  requireSameDType(op, input, weight);
  Dims sizes = input.sizes();
  sizes.pop_back();
  if (weight.rank() == 2) sizes.push_back(weight.size(0));

  if (const MetaTensor* bias = op.optionalTensor(2))
    op.require(acceptsBias(op, input, *bias, sizes), "the bias {} cannot be added to {}{}", *bias, input.dtype(),
               sizes);
  op.returns(newProduct(op, input, weight, sizes));
}

}  // namespace

void registerLinearRules(RuleTable& rules) {
  for (const char* name : {"aten.matmul.default", "aten.linalg_matmul.default"})
    rules.add(name, "(Tensor self, Tensor other) -> Tensor", matmul)
        .out()
        .autocast(CastPolicy::Lower)
        .cost(productFlops<0>);
  rules.add("aten.linear.default", "(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", linear)
      .out()
      .autocast(CastPolicy::Lower)
      .cost(productFlops<0>);
}

}  // namespace metatrace::aten
