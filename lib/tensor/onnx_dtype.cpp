#include "metatrace/tensor/onnx_dtype.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace {

/// From number 1 on.
constexpr DType kOnnxDTypes[] = {
    DType::Float32,  DType::UInt8,        DType::Int8,           DType::UInt16,        DType::Int16,
    DType::Int32,    DType::Int64,        DType::String,         DType::Bool,          DType::Float16,
    DType::Float64,  DType::UInt32,       DType::UInt64,         DType::Complex64,     DType::Complex128,
    DType::BFloat16, DType::Float8E4M3FN, DType::Float8E4M3FNUZ, DType::Float8E5M2,    DType::Float8E5M2FNUZ,
    DType::UInt4,    DType::Int4,         DType::Float4E2M1FN,   DType::Float8E8M0FNU, DType::UInt2,
    DType::Int2,     DType::Float6E2M3FN, DType::Float6E3M2FN,
};

std::optional<DType> dtypeOfOnnxNumber(int64_t number) {
  return number >= 1 && number <= std::ssize(kOnnxDTypes) ? std::optional(kOnnxDTypes[number - 1]) : std::nullopt;
}

std::optional<int64_t> onnxNumberOf(DType dtype) {
  const DType* found = llvm::find(kOnnxDTypes, dtype);
  return found == std::end(kOnnxDTypes) ? std::nullopt : std::optional(found - kOnnxDTypes + 1);
}

}  // namespace metatrace
