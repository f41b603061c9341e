#include "traffic.h"

namespace metatrace {

SymInt distinctBytes(const MetaTensor& tensor) {
  SymInt count = tensor.numel();
  if (!tensor.hasCanonicalStrides()) {
    count = 1;
    for (int64_t dim = 0; dim < tensor.rank(); ++dim)
      count *= tensor.stride(dim).isSameAs(0) ? min(tensor.size(dim), 1) : tensor.size(dim);
  }
  const SymInt bytes = count * itemSize(tensor.dtype());
  // Such elements may be packed several to a byte.
  return packedBits(tensor.dtype()) < 8 ? min(bytes, tensor.storage()->nbytes()) : bytes;
}

SymInt operandBytesFrom(OpCall& op, size_t first) {
  const std::vector<Parameter>& parameters = op.rule().schema.parameters();
  SymInt bytes = 0;
  for (size_t i = first; i < parameters.size(); ++i)
    if (!parameters[i].isDestination())
      forEachTensor(op.args().subspan(i, 1), [&](const MetaTensor& operand) { bytes += distinctBytes(operand); });
  return bytes;
}

SymInt sourceIfCopied(OpCall& op) {
  return op.result().sharesStorageWith(op.tensor(0)) ? 0 : distinctBytes(op.tensor(0));
}

SymInt bytesAmong(const MetaTensor& tensor, SymInt elements) {
  return min(distinctBytes(tensor), packedBytes(elements, tensor.dtype()));
}

SymInt gatheredBytes(OpCall& op) {
  const MetaTensor& result = op.result();
  return min(distinctBytes(op.tensor(0)), packedBytes(result.numel(), result.dtype())) + operandBytesFrom(op, 1);
}

}  // namespace metatrace
