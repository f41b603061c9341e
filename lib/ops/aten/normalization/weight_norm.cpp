// Weight normalisation: `v * g / norm(v)`, with the norm taken over every dimension but one.

#include "aten/convolution/spatial.h"
#include "aten/eager.h"
#include "aten/elementwise.h"
#include "aten/normalization/normalization.h"

namespace metatrace::aten {
namespace {

bool hasFusedKernel(const MetaTensor& v, int64_t dim) { return dim == 0 || dim == v.rank() - 1; }

bool fusesWeightNorm(const MetaTensor& v, const MetaTensor& g, int64_t dim) {
  return hasFusedKernel(v, dim) && v.rank() > 0 && v.dtype() != DType::Float16 && g.dtype() != DType::Float16;
}

void requireFused(OpCall& op, const MetaTensor& v, const MetaTensor& g) {
  const int64_t dim = op.integer("dim");
  op.require(v.rank() > 0 && hasFusedKernel(v, dim), "the fused kernel keeps only the first or the last dimension");
  op.require(v.dtype() == g.dtype(), "dtypes differ: {} and {}", v.dtype(), g.dtype());
  op.requireEqual(g.numel(), v.size(dim), "the numbers of magnitudes and of directions");
}

/// `norm_except_dim`, for which -1 means that no dimension is kept.
MetaTensor normExceptDim(OpCall& op, const MetaTensor& v, int64_t dim) {
  if (dim == -1) return op.newContiguous({}, toReal(v.dtype()));
  Dims sizes(v.rank(), 1);
  sizes[op.wrapDim(dim, v.rank())] = v.size(dim);
  return op.newContiguous(sizes, toReal(v.dtype()));
}

void weightNorm(OpCall& op) {
  const MetaTensor& v = op.tensor(0);
  const MetaTensor& g = op.tensor(1);
  const int64_t dim = op.integer("dim");
  op.require(isInexact(v.dtype()), "the directions must be floating or complex, not {}", v.dtype());
  op.require(v.rank() > 0 || dim == -1, "a tensor with no dimensions has none to keep");
  if (fusesWeightNorm(v, g, dim)) {
    requireFused(op, v, g);
    op.returns(op.newContiguous(v.sizes(), v.dtype()));
    return;
  }
  const MetaTensor norm = normExceptDim(op, v, dim);
  const MetaTensor scale = elementwise(op, {&g, &norm}, resultType({&g, &norm}));
  const DType dtype = resultType({&v, &scale});
  op.returns(elementwise(op, {&v, &scale}, dtype, dtype));
}

void weightNormInterface(OpCall& op) {
  const MetaTensor& v = op.tensor(0);
  const MetaTensor& g = op.tensor(1);
  requireFused(op, v, g);
  op.returns(op.newContiguous(v.sizes(), v.dtype()),
             op.newStrided(g.sizes(), g.strides(), accumulationType(g.dtype())));
}

void weightNormBackward(OpCall& op) {
  const MetaTensor& v = op.tensor("saved_v");
  const MetaTensor& g = op.tensor("saved_g");
  requireFused(op, v, g);
  requireGradient(op, op.tensor(0), v.sizes(), v.dtype());
  op.require(isContiguous(v) & isContiguous(g), "the saved tensors must be contiguous");
  op.returns(op.newContiguous(v.sizes(), v.dtype()), op.newContiguous(g.sizes(), g.dtype()));
}

/// The norm over every dimension but one, which keeps its place among dimensions of size 1.
void normOfOthers(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  op.require(isInexact(self.dtype()), "{} has no norm", self.dtype());
  if (op.integer("dim") == -1) return op.returns(op.newContiguous({}, toReal(self.dtype())));
  const int64_t dim = op.wrapDim(op.integer("dim"), self.rank());
  op.require(self.size(dim) != 0, "dimension {} is empty", dim);
  Dims sizes(self.rank(), 1);
  sizes[dim] = self.size(dim);
  op.returns(op.newDense(sizes, {contiguousStrides(sizes), dim == 0}, toReal(self.dtype())));
}

void weightNormSteps(OpCall& op) {
  const MetaTensor& v = op.tensor(0);
  const MetaTensor& g = op.tensor(1);
  if (!fusesWeightNorm(v, g, op.integer("dim")))
    return op.returns(
        eager::mul(op, v, eager::div(op, g, op.call("aten.norm_except_dim.default", {v, 2, op.arg("dim")}))));
  op.returns(op.call("aten._weight_norm_interface.default", {eager::contiguousView(op, v, v.sizes()),
                                                             eager::contiguousView(op, g, g.sizes()), op.arg("dim")}));
}

/// The norms of the rows or the columns of a contiguous matrix. A dimension in the middle is moved to the front.
void normOfOthersSteps(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  if (op.integer("dim") == -1) return op.returns(op.call("aten.norm.Scalar", {self, op.arg("pow")}));
  const int64_t dim = op.wrapDim(op.integer("dim"), self.rank());
  op.require(self.size(dim) != 0, "dimension {} is empty", dim);
  if (dim != 0 && dim != self.rank() - 1) {
    const MetaTensor norms =
        op.call("aten.norm_except_dim.default", {op.call("aten.transpose.int", {self, 0, dim}), op.arg("pow"), 0});
    return op.returns(op.call("aten.transpose.int", {norms, 0, dim}));
  }
  Dims sizes = self.sizes();
  sizes[dim] = 1;
  const Dims matrix = dim == 0 ? Dims{self.size(dim), product(sizes)} : Dims{product(sizes), self.size(dim)};
  const MetaTensor norms = op.call("aten.norm.ScalarOpt_dim",
                                   {eager::contiguousView(op, self, matrix), op.arg("pow"), Ints{dim == 0 ? 1 : 0}});
  sizes = Dims(self.rank(), 1);
  sizes[dim] = self.size(dim);
  op.returns(eager::view(op, norms, sizes));
}

}  // namespace

void registerWeightNormRules(RuleTable& rules) {
  rules.add("aten.norm_except_dim.default", "(Tensor v, int pow=2, int dim=0) -> Tensor", normOfOthers)
      .autocast(CastPolicy::None, CastPolicy::BySteps)
      .steps(normOfOthersSteps);
  rules.add("aten._weight_norm.default", "(Tensor v, Tensor g, int dim=0) -> Tensor", weightNorm)
      .autocast(CastPolicy::None, CastPolicy::BySteps)
      .steps(weightNormSteps);
  rules.add("aten._weight_norm_interface.default", "(Tensor v, Tensor g, int dim=0) -> (Tensor, Tensor)",
            weightNormInterface);
  rules.add("aten._weight_norm_interface_backward.default",
            "(Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor saved_norms, int dim) -> (Tensor, Tensor)",
            weightNormBackward);
}

}  // namespace metatrace::aten
