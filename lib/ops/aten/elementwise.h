#pragma once

// Type promotion, and the result of a TensorIterator operator.

#include "metatrace/ops/op_call.h"
#include "metatrace/tensor/modes.h"

namespace metatrace::aten {

inline DType defaultFloat() { return currentModes().defaultDType; }

/// `torch.result_type`: tensors with dimensions count first, then those without, then numbers. A later group matters
/// only if it is of a higher kind (bool, integer, floating, complex).
class ResultType {
public:
  ResultType& add(const MetaTensor& tensor);
  /// A tensor, a number or None.
  ResultType& add(const Arg& operand);
  DType get() const;

private:
  void addNumber(DType dtype);

  std::optional<DType> dimensioned_, zeroDim_, number_;
};

DType resultType(const TensorList& operands);

/// The dtype of a quotient.
inline DType inexactType(DType dtype) { return isInexact(dtype) ? dtype : defaultFloat(); }

/// The sizes that the operands broadcast to.
Dims commonSizes(OpCall& op, const TensorList& operands);

/// The result of an operator that broadcasts its operands, with TensorIterator's strides.
/// Give `computeType` if the operator promotes its operands: on the CPU it copies each of another dtype first, and
/// the copy's strides are the ones that count.
MetaTensor elementwise(OpCall& op, const TensorList& operands, DType dtype,
                       std::optional<DType> computeType = std::nullopt);

}  // namespace metatrace::aten
