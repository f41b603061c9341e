#pragma once

#include "metatrace/tensor/dtype.h"

#include <utility>

namespace metatrace {

/// The zip member in which we keep the notes of a safetensors file.
inline constexpr const char* kNotesRecord = "metatrace_notes.pkl";

/// The classes in `torch` that give a storage its element type. Newer dtypes have none.
inline constexpr std::pair<std::string_view, DType> kStorageClasses[] = {
    {"FloatStorage", DType::Float32},
    {"BFloat16Storage", DType::BFloat16},
    {"HalfStorage", DType::Float16},
    {"DoubleStorage", DType::Float64},
    {"LongStorage", DType::Int64},
    {"IntStorage", DType::Int32},
    {"ShortStorage", DType::Int16},
    {"CharStorage", DType::Int8},
    {"ByteStorage", DType::UInt8},
    {"BoolStorage", DType::Bool},
    {"ComplexFloatStorage", DType::Complex64},
    {"ComplexDoubleStorage", DType::Complex128},
    {"QInt8Storage", DType::QInt8},
    {"QInt32Storage", DType::QInt32},
    {"QUInt8Storage", DType::QUInt8},
    {"QUInt4x2Storage", DType::QUInt4x2},
    {"QUInt2x4Storage", DType::QUInt2x4},
};

}  // namespace metatrace
