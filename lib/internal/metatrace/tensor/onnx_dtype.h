#pragma once

// The numbers of ONNX's `TensorProto.DataType`.

#include "metatrace/tensor/dtype.h"

namespace metatrace {

std::optional<DType> dtypeOfOnnxNumber(int64_t number);
/// Absent for a dtype that ONNX lacks.
std::optional<int64_t> onnxNumberOf(DType dtype);

}  // namespace metatrace
