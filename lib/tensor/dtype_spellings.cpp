#include "metatrace/support/errors.h"
#include "metatrace/tensor/dtype.h"
#include "metatrace/tensor/typed_text.h"

#include <fmt/core.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace {

/// PyTorch's aliases, and the short names of safetensors, ONNX tools and training scripts.
// clang-format off
constexpr std::pair<std::string_view, DType> kDTypeSpellings[] = {
    {"half", DType::Float16}, {"fp16", DType::Float16}, {"f16", DType::Float16}, {"bf16", DType::BFloat16},
    {"float", DType::Float32}, {"fp32", DType::Float32}, {"f32", DType::Float32},
    {"double", DType::Float64}, {"fp64", DType::Float64}, {"f64", DType::Float64},
    {"chalf", DType::Complex32}, {"cfloat", DType::Complex64}, {"cdouble", DType::Complex128},
    {"short", DType::Int16}, {"int", DType::Int32}, {"long", DType::Int64},
    {"i8", DType::Int8}, {"i16", DType::Int16}, {"i32", DType::Int32}, {"i64", DType::Int64}, {"u8", DType::UInt8},
    {"e4m3", DType::Float8E4M3FN}, {"e4m3fn", DType::Float8E4M3FN}, {"e4m3fnuz", DType::Float8E4M3FNUZ},
    {"e5m2", DType::Float8E5M2}, {"e5m2fnuz", DType::Float8E5M2FNUZ},
};
// clang-format on

DType parseTypedDType(std::string_view text) {
  const std::string lower = llvm::StringRef(trimTyped(text)).lower();
  llvm::StringRef word = lower;
  // NumPy's `float` and `int` are wider than PyTorch's, so only its names with a width are taken.
  const bool isNumPy = word.consume_front("np.") || word.consume_front("numpy.");
  if (!isNumPy) word.consume_front("torch.");
  if (const std::optional<DType> dtype = parseDType(word)) return *dtype;
  if (word == "fp8" || word == "f8" || word == "float8")
    throw InputError(
        fmt::format("'{}' stands for several dtypes, so name one, such as float8_e4m3fn or float8_e5m2", text));
  if (word.contains("8_e") && !word.consume_front("float8_") && !word.consume_front("fp8_")) word.consume_front("f8_");
  for (const auto& [spelling, dtype] : kDTypeSpellings)
    if (!isNumPy && spelling == std::string_view(word)) return dtype;
  throw InputError(fmt::format("'{}' is no dtype, such as bfloat16 or float32", text));
}

}  // namespace metatrace
