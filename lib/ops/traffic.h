#pragma once

// The bytes that an operator moves, where it does not read each operand and write each result whole.

#include "metatrace/ops/distinct_bytes.h"
#include "metatrace/ops/op_call.h"

namespace metatrace {

/// Those of the operands from that position on. An `out=` tensor is no operand.
SymInt operandBytesFrom(OpCall& op, size_t first);

inline SymInt noBytes(OpCall&) { return 0; }
inline SymInt allOperands(OpCall& op) { return operandBytesFrom(op, 0); }

/// The operand at that position gives only its metadata, or is overwritten.
template <size_t kUnread>
SymInt operandsBut(OpCall& op) {
  return operandBytesFrom(op, 0) - distinctBytes(op.tensor(kUnread));
}

/// For a view or a conversion that may have to copy its first operand, and takes only metadata from any other.
SymInt sourceIfCopied(OpCall& op);

/// The bytes of that many of the tensor's elements, or of all if it has fewer.
SymInt bytesAmong(const MetaTensor& tensor, SymInt elements);

/// Each element of the result comes from one of the first operand. The other operands are read whole.
SymInt gatheredBytes(OpCall& op);

/// A scatter reaches `kReached(op)` elements of its first operand. In place, it writes only those. Its other forms copy
/// the rest.
template <SymInt (*kReached)(OpCall&)>
SymInt scatterWrites(OpCall& op) {
  return op.rule().form == Rule::Form::InPlace ? bytesAmong(op.tensor(0), kReached(op)) : distinctBytes(op.result());
}

/// In place, it reads those elements if it combines them with new ones: always, or as `accumulate` or `reduce` say.
template <SymInt (*kReached)(OpCall&), bool kCombines = false>
SymInt scatterReads(OpCall& op) {
  if (op.rule().form != Rule::Form::InPlace) return allOperands(op);
  const bool combines = kCombines || op.flag("accumulate") || !op.isNone("reduce");
  return operandBytesFrom(op, 1) + (combines ? scatterWrites<kReached>(op) : 0);
}

}  // namespace metatrace
