#include "metatrace/tensor/dtype.h"

#include "metatrace/support/errors.h"
#include "metatrace/tensor/device.h"
#include "metatrace/tensor/layout.h"

#include <doctest/doctest.h>

namespace metatrace::test {
namespace {

/// From PyTorch 2.13. Column i of each text is about the dtype of row i.
struct Row {
  char letter;
  std::string name;
  int64_t bytes;
  /// `torch.promote_types` by letter, with `.` where it raises.
  std::string promotions;
  /// `torch.can_cast` from this dtype.
  std::string casts;
};

// clang-format off
const Row kRows[] = {
    {'?', "bool",           1, "?BbhilefFDxyz.....", "yyyyyyyyyyyyyyyyyy"},
    {'B', "uint8",          1, "BBhhilefFDxyz.....", ".yyyyyyyyyyyyyyyyy"},
    {'b', "int8",           1, "bhbhilefFDxyz.....", ".yyyyyyyyyyyyyyyyy"},
    {'h', "int16",          2, "hhhhilefFDxyz.....", ".yyyyyyyyyyyyyyyyy"},
    {'i', "int32",          4, "iiiiilefFDxyz.....", ".yyyyyyyyyyyyyyyyy"},
    {'l', "int64",          8, "llllllefFDxyz.....", ".yyyyyyyyyyyyyyyyy"},
    {'e', "float16",        2, "eeeeeeeFFDxyzee...", "......yyyyyyy..yyy"},
    {'f', "bfloat16",       2, "ffffffFfFDyyzff...", "......yyyyyyy..yyy"},
    {'F', "float32",        4, "FFFFFFFFFDyyzFF...", "......yyyyyyy..yyy"},
    {'D', "float64",        8, "DDDDDDDDDDzzzDD...", "......yyyyyyy..yyy"},
    {'x', "complex32",      4, "xxxxxxxyyzxyz.....", "..........yyy....."},
    {'y', "complex64",      8, "yyyyyyyyyzyyz.....", "..........yyy....."},
    {'z', "complex128",    16, "zzzzzzzzzzzzz.....", "..........yyy....."},
    {'H', "uint16",         2, "......efFD...H....", ".yyyyyyyyyyyyyyyyy"},
    {'L', "uint64",         8, "......efFD....L...", ".yyyyyyyyyyyyyyyyy"},
    {'5', "float8_e5m2",    1, "...............5..", "......yyyyyyy..yyy"},
    {'4', "float8_e4m3fn",  1, "................4.", "......yyyyyyy..yyy"},
    {'q', "qint8",          1, ".................q", ".yyyyyyyyyyyyyyyyy"},
};
// clang-format on

DType dtypeOf(const Row& row) { return parseDType(row.name).value(); }

char promotedLetter(DType a, DType b) {
  try {
    for (const Row& row : kRows)
      if (dtypeOf(row) == promoteTypes(a, b)) return row.letter;
    return '!';
  } catch (const ShapeError&) {
    return '.';
  }
}

TEST_CASE("sizes, promotion and casting are PyTorch's") {
  for (const Row& row : kRows) {
    CAPTURE(row.name);
    std::string promotions;
    std::string casts;
    for (const Row& other : kRows) {
      promotions += promotedLetter(dtypeOf(row), dtypeOf(other));
      casts += canCast(dtypeOf(row), dtypeOf(other)) ? 'y' : '.';
    }
    CHECK(itemSize(dtypeOf(row)) == row.bytes);
    CHECK(promotions == row.promotions);
    CHECK(casts == row.casts);
  }
}

TEST_CASE("every dtype's name reads back, and agrees with its category") {
  for (int index = 0; index <= static_cast<int>(DType::Float8E5M3FNU); ++index) {
    const auto dtype = static_cast<DType>(index);
    const std::string text = toString(dtype);
    CAPTURE(text);
    CHECK((parseDType(text) == dtype));
    CHECK(isFloating(dtype) == (text.find("float") != std::string::npos));
    CHECK(isComplex(dtype) == (text.find("complex") != std::string::npos));
  }
  CHECK(!parseDType("float33"));
  CHECK(name(DType::BFloat16) == "bfloat16");
  CHECK(name(DType::UInt32) == "uint32");
  CHECK(name(DType::Float8E4M3FNUZ) == "float8_e4m3fnuz");
  CHECK(!isInteger(DType::Bool));
  CHECK(isReducedFloating(DType::BFloat16));
}

TEST_CASE("bcomplex32 is promoted as in PyTorch 2.16") {
  using enum DType;
  for (const DType other : {BFloat16, Bool, Int64, UInt8}) CHECK((promoteTypes(other, BComplex32) == BComplex32));
  for (const DType other : {Float16, Float32, Complex32}) CHECK((promoteTypes(BComplex32, other) == Complex64));
  CHECK((promoteTypes(BComplex32, Float64) == Complex128));
}

TEST_CASE("a dtype is read as people type it") {
  for (const char* text : {"bf16", "BF16", "torch.bfloat16", " BFloat16 "})
    CHECK(name(parseTypedDType(text)) == "bfloat16");
  for (const char* text : {"fp16", "f16", "half", "torch.half", "np.float16"})
    CHECK(name(parseTypedDType(text)) == "float16");
  CHECK(name(parseTypedDType("float")) == "float32");
  CHECK(name(parseTypedDType("torch.long")) == "int64");
  CHECK(name(parseTypedDType("F8_E4M3")) == "float8_e4m3fn");
  CHECK(name(parseTypedDType("fp8_e5m2")) == "float8_e5m2");
  CHECK_THROWS_WITH(parseTypedDType("fp8"), doctest::Contains("float8_e4m3fn or float8_e5m2"));
  for (const char* text : {"", "bf17", "torch.", "tf32", "np.float"})
    CHECK_THROWS_AS(parseTypedDType(text), InputError);
}

TEST_CASE("complex dtypes pair with real ones") {
  CHECK(name(toReal(DType::Complex32)) == "float16");
  CHECK(name(toReal(DType::Int32)) == "int32");
  CHECK(name(toComplex(DType::BFloat16)) == "complex64");
  CHECK(name(toComplex(DType::Complex128)) == "complex128");
  CHECK_THROWS_AS(toComplex(DType::Int64), ShapeError);
}

TEST_CASE("devices, layouts and memory formats read back") {
  for (const std::string text : {"cpu", "cuda", "cuda:1", "meta"}) CHECK(toString(parseDevice(text).value()) == text);
  for (const std::string text : {"", "gpu", "cuda:", "cuda:-1", "cuda:x", "cuda:99999"}) CHECK(!parseDevice(text));
  CHECK(parseLayout("sparse_csr") == Layout::SparseCsr);
  CHECK(parseMemoryFormat("channels_last_3d") == MemoryFormat::ChannelsLast3d);
  CHECK(name(MemoryFormat::Preserve) == "preserve_format");
  CHECK(!parseLayout("dense"));
}

}  // namespace
}  // namespace metatrace::test
