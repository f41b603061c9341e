// Integrals and derivatives of sampled functions.

#include "aten/eager.h"
#include "aten/indexing/indexing.h"
#include "aten/reduction/reduction.h"
#include "aten/scratch.h"
#include "unknown_count.h"

namespace metatrace::aten {
namespace {

/// `[1, ..., length, ..., 1]`, which broadcasts along `dim`.
MetaTensor newAlong(OpCall& op, int64_t rank, int64_t dim, SymInt length, DType dtype) {
  Dims sizes(rank, 1);
  sizes[dim] = length;
  return op.newContiguous(sizes, dtype);
}

/// The samples but the last, and those but the first.
std::array<MetaTensor, 2> neighbours(OpCall& op, const MetaTensor& samples, int64_t dim) {
  const SymInt count = max(samples.size(dim) - 1, 0);
  if (!op.recorder()) {
    Dims sizes = samples.sizes();
    sizes[dim] = count;
    const MetaTensor part = op.newContiguous(sizes, samples.dtype());
    return {part, part};
  }
  return {op.call("aten.narrow.default", {samples, dim, 0, count}),
          op.call("aten.narrow.default", {samples, dim, samples.size(dim) - count, count})};
}

/// The distances between neighbouring samples, from the parameter `dx` or `x`.
Operand intervalsOf(OpCall& op, const MetaTensor& y, int64_t dim) {
  if (op.isNone("x")) {
    const DType given = op.arg("dx").elementType();
    op.require(given != DType::Bool && !isComplex(given), "dx must be a real number");
    return op.symFloat("dx");
  }
  MetaTensor x = op.tensor("x");
  if (x.rank() == 1) {
    op.requireEqual(x.size(0), y.size(dim), "the numbers of points and samples");
    while (x.rank() < y.rank() - dim) x = op.call("aten.unsqueeze.default", {x, -1});
  }
  while (x.rank() < y.rank()) x = op.call("aten.unsqueeze.default", {x, 0});
  const auto [left, right] = neighbours(op, x, dim);
  return eager::sub(op, right, left);
}

int64_t sampledDim(OpCall& op) {
  op.require(op.tensor("y").rank() > 0, "the samples must have at least 1 dimension");
  return op.wrapDim(op.integer("dim"), op.tensor("y").rank());
}

/// Half of what `total` makes of the doubled areas of the trapezoids.
template <class Total>
MetaTensor integral(OpCall& op, int64_t dim, const Total& total) {
  const Operand intervals = intervalsOf(op, op.tensor("y"), dim);
  const auto [left, right] = neighbours(op, op.tensor("y"), dim);
  const MetaTensor heights = eager::add(op, left, right);
  return eager::div(op, total(eager::mul(op, heights, intervals)), 2.0);
}

void trapezoid(OpCall& op) {
  const MetaTensor& y = op.tensor("y");
  const int64_t dim = sampledDim(op);
  if (op.decide(y.size(dim) == 0, "whether there are no samples"))
    return op.returns(
        op.call("aten.new_zeros.default", {y, reducedSizes(y.sizes(), DimSet::of(op, {dim}, y.rank()), false)}));
  op.require(y.dtype() != DType::Bool, "bool cannot be integrated");
  if (op.isNone("x")) {
    // With even spacing eager sums the samples as they are, and takes off half of the two ends.
    auto end = [&](int64_t index) { return eager::anyLayout(op, op.call("aten.select.int", {y, dim, index})); };
    const MetaTensor ends = eager::mul(op, eager::add(op, end(0), end(-1)), 0.5);
    return op.returns(eager::mul(op, eager::sub(op, eager::sum(op, y, {dim}), ends), intervalsOf(op, y, dim)));
  }
  op.returns(integral(op, dim, [&](const MetaTensor& areas) { return eager::sum(op, areas, {dim}); }));
}

void cumulativeTrapezoid(OpCall& op) {
  const int64_t dim = sampledDim(op);
  op.require(op.tensor("y").dtype() != DType::Bool, "bool cannot be integrated");
  op.returns(integral(op, dim, [&](const MetaTensor& areas) { return op.call("aten.cumsum.default", {areas, dim}); }));
}

/// The derivative along one dimension, in the interior and at either end, which eager joins.
struct Derivative {
  MetaTensor inner, edge;
};

Derivative withEvenSpacing(OpCall& op, const Derivative& samples, const Operand& spacing, bool isSecondOrder) {
  auto slope = [&](const MetaTensor& part) { return eager::div(op, eager::sub(op, part, part), spacing); };
  return {eager::div(op, slope(samples.inner), 2.0),
          slope(isSecondOrder ? eager::mul(op, samples.edge, 1.5) : samples.edge)};
}

Derivative withCoordinates(OpCall& op, const Derivative& samples, int64_t dim, const MetaTensor& coordinates,
                           bool isSecondOrder) {
  op.require(coordinates.rank() == 1 && coordinates.dtype() != DType::Bool, "{} is no vector of coordinates",
             coordinates);
  op.require(coordinates.size(0) >= (isSecondOrder ? 3 : 2), "{} coordinates are too few", coordinates.size(0));
  auto weightedSum = [&](const MetaTensor& weights, const MetaTensor& part) {
    const MetaTensor term = eager::mul(op, weights, part);
    return eager::add(op, term, term);
  };
  const DType dtype = inexactType(coordinates.dtype());
  return {weightedSum(newAlong(op, samples.inner.rank(), dim, coordinates.size(0) - 2, dtype), samples.inner),
          isSecondOrder
              ? weightedSum(op.newContiguous({}, dtype), samples.edge)
              : eager::div(op, eager::sub(op, samples.edge, samples.edge), op.newContiguous({}, coordinates.dtype()))};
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
            : withEvenSpacing(op, samples, spacing.isNone() ? Operand(1.0) : Operand(spacing), order == 2);
    op.returns(cat(op, {&parts.edge, &parts.inner, &parts.edge}, dim));
  }
}

}  // namespace

void registerCalculusRules(RuleTable& rules) {
  constexpr std::string_view kAtPoints = "(Tensor y, Tensor x, *, int dim=-1) -> Tensor";
  constexpr std::string_view kEvenly = "(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor";
  rules.add("aten.trapezoid.x", kAtPoints, trapezoid).autocast(CastPolicy::None, CastPolicy::BySteps).composite();
  rules.add("aten.trapezoid.dx", kEvenly, trapezoid).autocast(CastPolicy::None, CastPolicy::BySteps).composite();
  rules.add("aten.trapz.x", kAtPoints, trapezoid).autocast(CastPolicy::None, CastPolicy::BySteps).composite();
  rules.add("aten.trapz.dx", "(Tensor y, *, float dx=1, int dim=-1) -> Tensor", trapezoid)
      .autocast(CastPolicy::None, CastPolicy::BySteps)
      .composite();
  rules.add("aten.cumulative_trapezoid.x", kAtPoints, cumulativeTrapezoid)
      .autocast(CastPolicy::None, CastPolicy::BySteps)
      .composite();
  rules.add("aten.cumulative_trapezoid.dx", kEvenly, cumulativeTrapezoid)
      .autocast(CastPolicy::None, CastPolicy::BySteps)
      .composite();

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
    rules.add(name, fmt::format("(Tensor self, *, {}, int edge_order=1) -> Tensor[]", parameters), gradient)
        .scratch(notCounted("its differences are not modelled"));
}

}  // namespace metatrace::aten
