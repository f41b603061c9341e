#include "aten/overlap.h"

namespace metatrace::aten {
namespace {

/// Eager compares the strides of size-1 dimensions too. One that is not known is given the benefit of the doubt.
SymBool haveSameStrides(const MetaTensor& a, const MetaTensor& b) {
  if (a.rank() != b.rank()) return false;
  const SymBool areExact = a.meta().hasExactUnitStrides & b.meta().hasExactUnitStrides;
  SymBool same = true;
  for (int64_t dim = 0; dim < a.rank(); ++dim)
    same &= (a.stride(dim) == b.stride(dim)) | ((!areExact) & ((a.size(dim) == 1) | (b.size(dim) == 1)));
  // A trace may have reached a lone element by other views than eager does.
  return a.numel().isConstant() && b.numel().isConstant() ? same : same | (a.numel() == 1);
}

}  // namespace

void requireNoPartialOverlap(OpCall& op, const MetaTensor& destination, const MetaTensor& operand) {
  if (!operand.sharesStorageWith(destination) || operand.isSameAs(destination) || destination.device().isMeta()) return;
  auto bytesOf = [](const MetaTensor& tensor) {
    const int64_t width = itemSize(tensor.dtype());
    return std::pair(tensor.offset() * width, (tensor.offset() + tensor.numel()) * width);
  };
  const auto [begin, end] = bytesOf(destination);
  const auto [otherBegin, otherEnd] = bytesOf(operand);
  const SymBool meets = (begin < otherEnd) & (otherBegin < end) & (destination.numel() != 0) & (operand.numel() != 0) &
                        !((begin == otherBegin) & (end == otherEnd) & haveSameStrides(destination, operand));
  if (op.env().dependsOnData(meets) && !op.proves(meets)) return;
  // Whether the two share a storage at all may hang on a layout guard.
  constexpr std::string_view kQuestion = "whether an operand overlaps the tensor written to";
  if (!op.env().likely(meets)) return void(op.decideLayout(meets, kQuestion));
  const SymBool overlaps =
      meets & isNonOverlappingAndDense(op.env(), destination) & isNonOverlappingAndDense(op.env(), operand);
  if (op.env().dependsOnData(overlaps) && !op.proves(overlaps)) return;
  if (op.env().likely(overlaps))
    op.require(!overlaps, "an operand shares part of its memory with the tensor written to; clone it first");
  else
    op.decideLayout(overlaps, kQuestion);
}

void requireNoOverlap(OpCall& op, const MetaTensor& destination, const MetaTensor& operand) {
  requireNoPartialOverlap(op, destination, operand);
  const bool isSame = operand.sharesStorageWith(destination) && operand.offset().isSameAs(destination.offset()) &&
                      operand.hasCanonicalStrides() && destination.hasCanonicalStrides();
  if (isSame && !destination.device().isMeta())
    op.require((operand.numel() == 0) | (destination.numel() == 0),
               "an operand is the tensor written to; clone it first");
}

}  // namespace metatrace::aten
