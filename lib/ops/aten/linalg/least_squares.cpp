// `linalg.lstsq`. Its driver decides which of the residuals, the ranks and the singular values it computes.

#include "aten/data_dependent.h"
#include "aten/linalg/linalg.h"
#include "aten/matmul/matmul.h"
#include "aten/views.h"
#include "broadcast.h"

#include <cctype>

namespace metatrace::aten {
namespace {

enum Output : uint8_t { Solution, Residuals, Ranks, SingularValues };

std::string driverOf(OpCall& op) {
  if (op.device().isMeta()) op.unsupported("least squares have no meta kernel");
  const bool isCpu = op.device().isCpu();
  if (op.isNone("driver")) return isCpu ? "gelsy" : "gels";
  std::string driver(op.string("driver"));
  for (char& letter : driver) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  op.require(driver == "gels" || (isCpu && (driver == "gelsy" || driver == "gelsd" || driver == "gelss")),
             "{} has no driver '{}'", op.device(), driver);
  return driver;
}

/// Whether LAPACK can work in the solution's destination. Eager expects no columns of an unbatched one.
SymBool canWorkInDestination(OpCall& op, const MetaTensor& workspace, bool isVector) {
  const MetaTensor* out = op.destination(Solution);
  if (!out || isVector) return isWrittenDirectly(op, Solution, workspace.sizes(), workspace.dtype());
  if (out->dtype() != workspace.dtype()) return false;
  if (out->rank() <= 2) return out->numel() == 0;
  return (out->numel() == 0) | (areEqual(out->sizes(), workspace.sizes()) & isColumnMajor(op, *out));
}

/// The drivers that compute singular values keep the residuals only if every matrix has full rank, and otherwise return
/// the sizes [0]. For a batch that changes the number of dimensions, so full rank becomes a guard on the data.
Dims residualSizesByRank(OpCall& op, const MetaTensor& a, const Dims& sizes) {
  const SymInt columns = a.size(-1);
  const SymInt lowest = newBoundedSize(op, columns, "the lowest rank of the matrices");
  const SymBool isFullRank = (lowest == columns) | (a.numel() == 0);
  if (sizes.size() == 1 && !op.destination()) return {select(isFullRank, sizes[0], 0)};
  if ((a.stride(-2).isSameAs(0) || a.stride(-1).isSameAs(0)) && !op.proves((columns <= 1) | (a.numel() == 0)))
    op.unsupported("whether there are residuals depends on the rank of the matrices");
  op.require(isFullRank, "a matrix lacks full rank, so there are no residuals");
  return sizes;
}

void lstsq(OpCall& op) {
  const MetaTensor& a = matrices(op);
  const MetaTensor& b = op.tensor(1);
  requireLapackType(op, a);
  requireSameDType(op, a, b);
  op.require(b.rank() == a.rank() || b.rank() == a.rank() - 1, "{} must have as many dimensions as {}, or one fewer", b,
             a);
  const std::string driver = driverOf(op);
  const bool hasRanks = driver != "gels";
  const bool hasValues = driver == "gelsd" || driver == "gelss";
  const bool isVector = holdsVectors(op, a, b);
  const SymInt rows = op.requireEqual(a.size(-2), b.size(isVector ? -1 : -2), "the numbers of equations");
  const SymInt columns = a.size(-1);
  const Dims batch = broadcastSizes(op, batchSizes(a), Dims(std::span<const SymInt>(b.sizes()).first(a.rank() - 2)));
  const DType real = toReal(a.dtype());
  const Dims valueSizes = followedBy(batchSizes(a), {shorterSide(a)});

  // LAPACK overwrites the right-hand side, so the solution is the first rows of a buffer that has room for both.
  const MetaTensor workspace = isVector
                                   ? op.newContiguous(followedBy(batch, {max(rows, columns)}), a.dtype())
                                   : newColumnMajor(op, followedBy(batch, {max(rows, columns), b.size(-1)}), a.dtype());
  Dims sizes = workspace.sizes();
  sizes[batch.size()] = columns;
  SymBool isDirect = canWorkInDestination(op, workspace, isVector);
  if (hasRanks) isDirect &= isWrittenDirectly(op, Ranks, batchSizes(a), DType::Int64);
  if (hasValues) isDirect &= isWrittenDirectly(op, SingularValues, valueSizes, real);
  op.returns(op.decideLayout(isDirect, "whether the out= tensors get copies")
                 ? withoutBase(workspace.view(sizes, workspace.strides(), 0))
                 : op.newContiguous(sizes, a.dtype()));

  auto omitted = [&](Output output, DType dtype) {
    const MetaTensor* out = op.destination(output);
    if (out && op.decide(isDirect & !areEqual(out->sizes(), {0}), "whether an unused out= tensor may be left alone"))
      op.unsupported("versions of PyTorch differ on whether an out= tensor that gets no result is emptied");
    return newOmitted(op, dtype);
  };
  if (driver != "gelsy" && op.decide(rows > columns, "whether the system is overdetermined")) {
    if (const MetaTensor* out = op.destination(Residuals); out && out->dtype() != real)
      op.require(!isDirect, "residuals of {} cannot be summed into a tensor of {}", real, out->dtype());
    const Dims residuals = followedBy(batch, {isVector ? 1 : b.size(-1)});
    op.returns(op.newContiguous(hasValues ? residualSizesByRank(op, a, residuals) : residuals, real));
  } else {
    op.returns(omitted(Residuals, real));
  }
  op.returns(hasRanks ? newPerMatrix(op, a, DType::Int64) : omitted(Ranks, DType::Int64));
  op.returns(withoutGrad(hasValues ? op.newContiguous(valueSizes, real) : omitted(SingularValues, real)));
}

}  // namespace

void registerLeastSquaresRules(RuleTable& rules) {
  rules
      .add("aten.linalg_lstsq.default",
           "(Tensor self, Tensor b, float? rcond=None, *, str? driver=None) -> "
           "(Tensor solution, Tensor residuals, Tensor rank, Tensor singular_values)",
           lstsq)
      .out("out", kCasts, {"solution", "residuals", "rank", "singular_values"})
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(factorizationWorkspace);
}

}  // namespace metatrace::aten
