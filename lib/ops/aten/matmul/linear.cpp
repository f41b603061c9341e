// `matmul` and `linear`. Eager picks among `mm`, `mv` and `bmm` by its operands' strides and `requires_grad`, but every
// path ends in a new contiguous tensor, so the choice needs no guard.

#include "aten/matmul/matmul.h"
#include "broadcast.h"

namespace metatrace::aten {
namespace {

Dims batchSizes(const MetaTensor& tensor) {
  return std::span<const SymInt>(tensor.sizes()).first(std::max<int64_t>(tensor.rank() - 2, 0));
}

void matmul(OpCall& op) {
  const MetaTensor& a = op.tensor(0);
  const MetaTensor& b = op.tensor(1);
  op.require(a.rank() > 0 && b.rank() > 0, "both inputs must have at least 1 dimension");
  op.requireEqual(a.size(-1), b.size(b.rank() > 1 ? -2 : 0), "inner sizes");
  requireSameDType(op, a, b);
  Dims sizes = broadcastSizes(op, batchSizes(a), batchSizes(b));
  if (a.rank() > 1) sizes.push_back(a.size(-2));
  if (b.rank() > 1) sizes.push_back(b.size(-1));
  op.returns(op.newContiguous(sizes, a.dtype()));
}

/// Where eager hands the bias to `addmm`, which is stricter than the `add_` that it uses elsewhere.
SymBool fusesBias(OpCall& op, const MetaTensor& input, const MetaTensor& bias) {
  if (input.rank() == 2) return true;
  if (op.destination() || bias.rank() != 1) return false;
  return isContiguous(input) & isContiguous(bias);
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

  if (const MetaTensor* bias = op.optionalTensor(2)) {
    if (weight.rank() == 1) op.require(!fusesBias(op, input, *bias), "with this bias the weight must be a matrix");
    if (bias->dtype() != input.dtype())
      op.require(canCast(bias->dtype(), input.dtype()) & !fusesBias(op, input, *bias), "dtypes differ: {} and {}",
                 input.dtype(), bias->dtype());
    op.require(broadcastsTo(bias->sizes(), sizes), "the bias's sizes {} do not broadcast to {}", bias->sizes(), sizes);
  }
  op.returns(op.newContiguous(sizes, input.dtype()));
}

}  // namespace

void registerLinearRules(RuleTable& rules) {
  for (const char* name : {"aten.matmul.default", "aten.linalg_matmul.default"})
    rules.add(name, "(Tensor self, Tensor other) -> Tensor", matmul).out();
  rules.add("aten.linear.default", "(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", linear).out();
}

}  // namespace metatrace::aten
