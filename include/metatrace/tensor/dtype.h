#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace metatrace {

/// Every PyTorch dtype, in the order of its `ScalarType`, and then those that only ONNX has.
enum class DType : uint8_t {
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  Float32,
  Float64,
  Complex32,
  Complex64,
  Complex128,
  Bool,
  QInt8,
  QUInt8,
  QInt32,
  BFloat16,
  QUInt4x2,
  QUInt2x4,
  Bits1x8,
  Bits2x4,
  Bits4x2,
  Bits8,
  Bits16,
  Float8E5M2,
  Float8E4M3FN,
  Float8E5M2FNUZ,
  Float8E4M3FNUZ,
  UInt16,
  UInt32,
  UInt64,
  UInt1,
  UInt2,
  UInt3,
  UInt4,
  UInt5,
  UInt6,
  UInt7,
  Int1,
  Int2,
  Int3,
  Int4,
  Int5,
  Int6,
  Int7,
  Float8E8M0FNU,
  Float4E2M1FNx2,
  BComplex32,
  Float8E5M3FNU,
  Float4E2M1FN,
  Float6E2M3FN,
  Float6E3M2FN,
  String,
};

/// PyTorch's name without `torch.`.
std::string_view name(DType dtype);
inline std::string toString(DType dtype) { return std::string(name(dtype)); }
/// Reads exactly what `name` gives, as files have it.
std::optional<DType> parseDType(std::string_view name);
/// Reads a dtype as people type it, in any letter case: also `torch.bfloat16`, `bf16` or `half`. Throws InputError,
/// which lists the choices where a name such as `fp8` stands for several.
DType parseTypedDType(std::string_view text);

/// Bytes per element. Sub-byte types take one byte, as in PyTorch.
int64_t itemSize(DType dtype);
/// Bits per element where narrow ones are packed, as in ONNX. The text of a string is not counted, so it has none.
int64_t packedBits(DType dtype);

bool isFloating(DType dtype);
bool isComplex(DType dtype);
/// Bool is not an integer.
bool isInteger(DType dtype);
inline bool isIntegerOrBool(DType dtype) { return dtype == DType::Bool || isInteger(dtype); }
/// Floating or complex.
bool isInexact(DType dtype);
/// Floating, and narrower than 32 bits.
inline bool isReducedFloating(DType dtype) { return isFloating(dtype) && itemSize(dtype) < 4; }

/// The type of a complex type's parts. Any other type is returned as it is.
DType toReal(DType dtype);
/// Throws ShapeError unless the type is complex, or has a complex counterpart.
DType toComplex(DType dtype);

/// `torch.promote_types`. Throws ShapeError for the pairs that PyTorch refuses, such as fp8 with anything else.
DType promoteTypes(DType a, DType b);
/// `torch.can_cast`: never from complex to real, from floating to integer, or from a number to bool.
bool canCast(DType from, DType to);

}  // namespace metatrace
