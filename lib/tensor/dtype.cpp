#include "metatrace/tensor/dtype.h"

#include "metatrace/support/errors.h"

#include <algorithm>

namespace metatrace {
namespace {

/// In the order of promotion. An Opaque type takes part in no arithmetic.
enum class Category : uint8_t { Bool, Integer, Floating, Complex, Opaque };

struct Traits {
  std::string_view name;
  uint8_t bytes;
  Category category;
};

using enum Category;

// clang-format off
constexpr Traits kTraits[] = {
    {"uint8", 1, Integer}, {"int8", 1, Integer}, {"int16", 2, Integer}, {"int32", 4, Integer}, {"int64", 8, Integer},
    {"float16", 2, Floating}, {"float32", 4, Floating}, {"float64", 8, Floating},
    {"complex32", 4, Complex}, {"complex64", 8, Complex}, {"complex128", 16, Complex}, {"bool", 1, Bool},
    {"qint8", 1, Opaque}, {"quint8", 1, Opaque}, {"qint32", 4, Opaque}, {"bfloat16", 2, Floating},
    {"quint4x2", 1, Opaque}, {"quint2x4", 1, Opaque},
    {"bits1x8", 1, Opaque}, {"bits2x4", 1, Opaque}, {"bits4x2", 1, Opaque}, {"bits8", 1, Opaque}, {"bits16", 2, Opaque},
    {"float8_e5m2", 1, Floating}, {"float8_e4m3fn", 1, Floating},
    {"float8_e5m2fnuz", 1, Floating}, {"float8_e4m3fnuz", 1, Floating},
    {"uint16", 2, Integer}, {"uint32", 4, Integer}, {"uint64", 8, Integer},
    {"uint1", 1, Opaque}, {"uint2", 1, Opaque}, {"uint3", 1, Opaque}, {"uint4", 1, Opaque}, {"uint5", 1, Opaque},
    {"uint6", 1, Opaque}, {"uint7", 1, Opaque},
    {"int1", 1, Opaque}, {"int2", 1, Opaque}, {"int3", 1, Opaque}, {"int4", 1, Opaque}, {"int5", 1, Opaque},
    {"int6", 1, Opaque}, {"int7", 1, Opaque},
    {"float8_e8m0fnu", 1, Floating}, {"float4_e2m1fn_x2", 1, Floating},
    {"bcomplex32", 4, Complex}, {"float8_e5m3fnu", 1, Floating},
    {"float4_e2m1fn", 1, Floating}, {"float6_e2m3fn", 1, Floating}, {"float6_e3m2fn", 1, Floating},
    {"string", 1, Opaque},
};
// clang-format on
static_assert(std::size(kTraits) == static_cast<size_t>(DType::String) + 1);

const Traits& traits(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

bool isWideUnsigned(DType dtype) { return dtype >= DType::UInt16 && dtype <= DType::UInt64; }

/// Whether `other` can be promoted with `dtype`, as far as `dtype` has a say.
bool promotesWith(DType dtype, DType other) {
  if (traits(dtype).category == Opaque || (isFloating(dtype) && itemSize(dtype) == 1)) return false;
  return !isWideUnsigned(dtype) || isFloating(other);
}

}  // namespace

std::string_view name(DType dtype) { return traits(dtype).name; }

std::optional<DType> parseDType(std::string_view name) {
  for (size_t i = 0; i < std::size(kTraits); ++i)
    if (kTraits[i].name == name) return static_cast<DType>(i);
  return std::nullopt;
}

int64_t itemSize(DType dtype) { return traits(dtype).bytes; }

int64_t packedBits(DType dtype) {
  if (dtype >= DType::UInt1 && dtype <= DType::Int7)
    return (static_cast<int64_t>(dtype) - static_cast<int64_t>(DType::UInt1)) % 7 + 1;
  if (dtype == DType::Float6E2M3FN || dtype == DType::Float6E3M2FN) return 6;
  return dtype == DType::Float4E2M1FN ? 4 : dtype == DType::String ? 0 : 8 * itemSize(dtype);
}

bool isFloating(DType dtype) { return traits(dtype).category == Floating; }
bool isComplex(DType dtype) { return traits(dtype).category == Complex; }
bool isInteger(DType dtype) { return traits(dtype).category == Integer; }
bool isInexact(DType dtype) { return isFloating(dtype) || isComplex(dtype); }

DType toReal(DType dtype) {
  switch (dtype) {
  case DType::Complex32: return DType::Float16;
  case DType::BComplex32: return DType::BFloat16;
  case DType::Complex64: return DType::Float32;
  case DType::Complex128: return DType::Float64;
  default: return dtype;
  }
}

DType toComplex(DType dtype) {
  if (isComplex(dtype)) return dtype;
  switch (dtype) {
  case DType::Float16: return DType::Complex32;
  case DType::BFloat16:
  case DType::Float32: return DType::Complex64;
  case DType::Float64: return DType::Complex128;
  default: throw ShapeError(toString(dtype) + " has no complex counterpart");
  }
}

DType promoteTypes(DType a, DType b) {
  if (a == b) return a;
  if (!promotesWith(a, b) || !promotesWith(b, a))
    throw ShapeError("there is no common dtype for " + toString(a) + " and " + toString(b));
  if (traits(a).category < traits(b).category) std::swap(a, b);
  if (toReal(a) == b) return a;
  if (isComplex(a) && isInexact(b)) return toComplex(promoteTypes(toReal(a), toReal(b)));
  if (traits(a).category != traits(b).category) return a;
  if (itemSize(a) != itemSize(b)) return itemSize(a) > itemSize(b) ? a : b;
  return isFloating(a) ? DType::Float32 : DType::Int16;  // float16 with bfloat16, or uint8 with int8
}

bool canCast(DType from, DType to) {
  if (isComplex(from) && !isComplex(to)) return false;
  if (isFloating(from) && isInteger(to)) return false;
  return from == DType::Bool || to != DType::Bool;
}

}  // namespace metatrace
