// Integrals and derivatives of sampled functions.

#include "aten/indexing/indexing.h"
#include "aten/reduction/reduction.h"
#include "aten/steps.h"

namespace metatrace::aten {
namespace {

/// `[1, ..., length, ..., 1]`, which broadcasts along `dim`.
MetaTensor newAlong(OpCall& op, int64_t rank, int64_t dim, SymInt length, DType dtype) {
  Dims sizes(rank, 1);
  sizes[dim] = length;
  return op.newContiguous(sizes, dtype);
}

/// The distances between neighbouring samples, from the parameter `dx` or `x`.
MetaTensor intervalsOf(OpCall& op, const Steps& steps, const MetaTensor& y, int64_t dim) {
  if (op.isNone("x")) {
    const DType given = op.arg("dx").elementType();
    op.require(given != DType::Bool && !isComplex(given), "dx must be a real number");
    return steps.number();
  }
  MetaTensor x = op.tensor("x");
  if (x.rank() == 1)
    x = newAlong(op, y.rank(), dim, op.requireEqual(x.size(0), y.size(dim), "the numbers of points and samples"),
                 x.dtype());
  while (x.rank() < y.rank()) x = unsqueeze(op, x, 0);
  const MetaTensor left = slice(op, x, dim, 0, -1);
  return steps.subtract(left, left);
}

int64_t sampledDim(OpCall& op) {
  op.require(op.tensor("y").rank() > 0, "the samples must have at least 1 dimension");
  return op.wrapDim(op.integer("dim"), op.tensor("y").rank());
}

/// Stands for the area of each trapezoid. What is summed from them is contiguous.
MetaTensor areasOf(OpCall& op, int64_t dim) {
  const MetaTensor& y = op.tensor("y");
  op.require(y.dtype() != DType::Bool, "bool cannot be integrated");
  const Steps steps(op, /*choosesLayouts=*/false);
  return steps.divide(steps.combine(slice(op, y, dim, 0, -1), intervalsOf(op, steps, y, dim)), steps.number());
}

void trapezoid(OpCall& op) {
  const MetaTensor& y = op.tensor("y");
  const int64_t dim = sampledDim(op);
  const MetaTensor areas = op.decide(y.size(dim) == 0, "whether there are no samples") ? y : areasOf(op, dim);
  Dims sizes = areas.sizes();
  sizes.eraseAt(dim);
  op.returns(op.newContiguous(sizes, areas.dtype()));
}

void cumulativeTrapezoid(OpCall& op) { op.returns(areasOf(op, sampledDim(op))); }

/// The derivative along one dimension, in the interior and at either end, which eager joins.
struct Derivative {
  MetaTensor inner, edge;
};

Derivative withEvenSpacing(OpCall& op, const Derivative& samples, DType spacing, bool isSecondOrder) {
  const Steps steps(op);
  auto slope = [&](const MetaTensor& part) { return steps.divide(steps.subtract(part, part), steps.number(spacing)); };
  return {steps.divide(slope(samples.inner), steps.number()),
          slope(isSecondOrder ? steps.combine(samples.edge, steps.number()) : samples.edge)};
}

Derivative withCoordinates(OpCall& op, const Derivative& samples, int64_t dim, const MetaTensor& coordinates,
                           bool isSecondOrder) {
  op.require(coordinates.rank() == 1 && coordinates.dtype() != DType::Bool, "{} is no vector of coordinates",
             coordinates);
  op.require(coordinates.size(0) >= (isSecondOrder ? 3 : 2), "{} coordinates are too few", coordinates.size(0));
  const Steps steps(op);
  auto weighted = [&](const MetaTensor& weights, const MetaTensor& part) {
    const MetaTensor term = steps.combine(weights, part);
    return steps.combine(term, term);
  };
  const DType dtype = inexactType(coordinates.dtype());
  return {weighted(newAlong(op, samples.inner.rank(), dim, coordinates.size(0) - 2, dtype), samples.inner),
          isSecondOrder
              ? weighted(op.newContiguous({}, dtype), samples.edge)
              : steps.divide(steps.subtract(samples.edge, samples.edge), op.newContiguous({}, coordinates.dtype()))};
}

void gradient(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  op.require(self.dtype() != DType::UInt8, "uint8 cannot be differentiated");
  const int64_t order = op.integer("edge_order");
  op.require(order == 1 || order == 2, "edge_order must be 1 or 2, not {}", order);
  Ints dims = op.arg("dim").isNumber() ? Ints{op.integer("dim")} : op.integers("dim");
  if (op.isNone("dim"))
    for (int64_t dim = 0; dim < self.rank(); ++dim) dims.push_back(dim);
  distinctDims(op, dims, self.rank());
  const Arg& spacings = op.arg("spacing");
  op.require(!spacings.isList() || spacings.list().size() == dims.size(), "the dimensions {} need one spacing each",
             dims);

  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t dim = op.wrapDim(dims[i], self.rank());
    op.require(self.size(dim) > order, "dimension {} has {} samples, too few for the edge order {}", dim,
               self.size(dim), order);
    const Derivative samples{narrow(op, self, dim, 0, self.size(dim) - 2), narrow(op, self, dim, 0, 1)};
    const Arg& spacing = spacings.isList() ? spacings.list()[i] : spacings;
    const Derivative parts =
        spacing.isTensor()
            ? withCoordinates(op, samples, dim, spacing.tensor(), order == 2)
            : withEvenSpacing(op, samples, spacing.isNone() ? DType::Float64 : spacing.elementType(), order == 2);
    op.returns(cat(op, {&parts.edge, &parts.inner, &parts.edge}, dim));
  }
}

}  // namespace

void registerCalculusRules(RuleTable& rules) {
  constexpr std::string_view kAtPoints = "(Tensor y, Tensor x, *, int dim=-1) -> Tensor";
  constexpr std::string_view kEvenly = "(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor";
  rules.add("aten.trapezoid.x", kAtPoints, trapezoid).autocast(CastPolicy::None, CastPolicy::WidensInside);
  rules.add("aten.trapezoid.dx", kEvenly, trapezoid).autocast(CastPolicy::None, CastPolicy::WidensInside);
  rules.add("aten.trapz.x", kAtPoints, trapezoid).autocast(CastPolicy::None, CastPolicy::WidensInside);
  rules.add("aten.trapz.dx", "(Tensor y, *, float dx=1, int dim=-1) -> Tensor", trapezoid)
      .autocast(CastPolicy::None, CastPolicy::WidensInside);
  rules.add("aten.cumulative_trapezoid.x", kAtPoints, cumulativeTrapezoid)
      .autocast(CastPolicy::None, CastPolicy::WidensInside);
  rules.add("aten.cumulative_trapezoid.dx", kEvenly, cumulativeTrapezoid)
      .autocast(CastPolicy::None, CastPolicy::WidensInside);

  constexpr std::pair<std::string_view, std::string_view> kGradients[] = {
      {"aten.gradient.array", "int[] dim"},
      {"aten.gradient.scalarint", "Scalar? spacing=None, int? dim=None"},
      {"aten.gradient.scalararray", "Scalar spacing, int[] dim"},
      {"aten.gradient.scalarrayint", "Scalar[] spacing, int? dim=None"},
      {"aten.gradient.scalarrayarray", "Scalar[] spacing, int[] dim"},
      {"aten.gradient.tensorarrayint", "Tensor[] spacing, int? dim=None"},
      {"aten.gradient.tensorarray", "Tensor[] spacing, int[] dim"},
  };
  for (const auto& [name, parameters] : kGradients)
    rules.add(name, fmt::format("(Tensor self, *, {}, int edge_order=1) -> Tensor[]", parameters), gradient);
}

}  // namespace metatrace::aten
