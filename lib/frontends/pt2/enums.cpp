#include "pt2/enums.h"

#include <cmath>

namespace metatrace::pt2 {
namespace {

template <class T, size_t N>
T numbered(const T (&values)[N], int64_t first, int64_t number, const char* what) {
  if (number < first || number - first >= static_cast<int64_t>(N))
    throw Unsupported(std::string("the ") + what + " number " + std::to_string(number) + " is not known");
  return values[number - first];
}

}  // namespace

DType dtypeOf(int64_t number) {
  using enum DType;
  constexpr DType kFrom1[] = {UInt8,   Int8,      Int16,     Int32,      Int64, Float16, Float32,
                              Float64, Complex32, Complex64, Complex128, Bool,  BFloat16};
  constexpr DType kFrom28[] = {UInt16,         Float8E4M3FN,  Float8E5M2, Float8E4M3FNUZ,
                               Float8E5M2FNUZ, Float8E8M0FNU, UInt32,     UInt64};
  return number < 28 ? numbered(kFrom1, 1, number, "dtype") : numbered(kFrom28, 28, number, "dtype");
}

Layout layoutOf(int64_t number) {
  using enum Layout;
  constexpr Layout kLayouts[] = {SparseCoo, SparseCsr, SparseCsc, SparseBsr, SparseBsc, Mkldnn, Strided};
  return numbered(kLayouts, 1, number, "layout");
}

MemoryFormat memoryFormatOf(int64_t number) {
  using enum MemoryFormat;
  constexpr MemoryFormat kFormats[] = {Contiguous, ChannelsLast, ChannelsLast3d, Preserve};
  return numbered(kFormats, 1, number, "memory format");
}

Device deviceOf(std::string_view type, std::optional<int64_t> index) {
  std::optional<Device> device = parseDevice(type);
  if (!device || index.value_or(0) < 0 || index.value_or(0) > INT16_MAX)
    throw Unsupported("the device " + std::string(type) + " is not known");
  device->index = static_cast<int16_t>(index.value_or(-1));
  return *device;
}

double floatOf(std::string_view text) {
  if (text == "Infinity" || text == "-Infinity") return text == "Infinity" ? HUGE_VAL : -HUGE_VAL;
  if (text != "NaN") throw InputError("'" + std::string(text.substr(0, 40)) + "' is not a float");
  return NAN;
}

}  // namespace metatrace::pt2
