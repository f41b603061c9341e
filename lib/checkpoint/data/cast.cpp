#include "data/elements.h"
#include "metatrace/tensor/format.h"
#include "subject.h"

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

namespace metatrace::checkpoint {
namespace {

/// What a narrow float has beyond its finite numbers.
enum class Specials : uint8_t {
  /// Infinities and NaNs, as in IEEE 754.
  Both,
  /// One NaN of each sign, with all bits set.
  NaN,
  /// One NaN, in the place of negative zero.
  UnsignedNaN,
};

/// The float beside `number` whose last bit is set, unless one is exact. Rounding that again is as good as rounding
/// once.
float roundedToOdd(double number) {
  const auto nearest = static_cast<float>(number);
  if (nearest == number || std::isnan(number)) return nearest;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(number) ? 1 : 0)) | 1);
}

/// Rounds to the nearest, and a tie to the even one. As in PyTorch, a double is rounded once to 16 bits, and everything
/// else passes through float32.
template <class Bits, int kMantissa, int kBias, Specials kSpecials>
struct NarrowFloat {
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr uint32_t kSign = uint32_t{1} << (8 * sizeof(Bits) - 1);
  static constexpr uint32_t kInfinity = (kSign - 1) >> kMantissa << kMantissa;
  static constexpr uint32_t kRebias = uint32_t{127 - kBias} << 23;
  static constexpr uint32_t kSmallestNormal = kRebias + (1 << 23);
  /// Adding this float leaves a subnormal's bits, rounded, at the low end of the sum.
  static constexpr uint32_t kSubnormalBase = kSmallestNormal + (kDropped << 23);

  /// The bits of the largest finite number, and that number.
  static constexpr uint32_t kLargestBits =
      kSpecials == Specials::Both ? kInfinity - 1 : kSign - (kSpecials == Specials::NaN ? 2 : 1);
  static constexpr float kLargest = std::bit_cast<float>((kLargestBits << kDropped) + kRebias);

  template <class Number>
  static uint32_t floatBitsOf(Number number) {
    constexpr bool kRoundsOnce = std::is_same_v<Number, double> && sizeof(Bits) == 2;
    return std::bit_cast<uint32_t>(kRoundsOnce ? roundedToOdd(number) : static_cast<float>(number));
  }
  /// For a magnitude that is not subnormal here.
  static uint32_t rounded(uint32_t magnitude) {
    return (magnitude - kRebias + (1 << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
  }
  /// For a number beyond the largest: whether it rounds to that, or is an infinity that stays one.
  template <class Number>
  static bool holdsLarge(Number number) {
    return std::isinf(number) ? kSpecials == Specials::Both : rounded(floatBitsOf(number) & INT32_MAX) <= kLargestBits;
  }

  NarrowFloat() = default;
  template <class Number>
  explicit NarrowFloat(Number number) {
    const uint32_t wide = floatBitsOf(number);
    const uint32_t sign = wide >> 31 != 0 ? kSign : 0;
    const uint32_t magnitude = wide & INT32_MAX;
    const bool isNaN = magnitude > 0x7F800000;
    uint32_t narrow = rounded(magnitude);
    if (kBias != 127 && magnitude < kSmallestNormal)
      narrow = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + std::bit_cast<float>(kSubnormalBase)) -
               kSubnormalBase;
    switch (kSpecials) {
    case Specials::Both: bits = sign | (isNaN ? kInfinity | 1 << (kMantissa - 1) : std::min(narrow, kInfinity)); break;
    case Specials::NaN: bits = sign | (isNaN ? kSign - 1 : std::min(narrow, kSign - 2)); break;
    case Specials::UnsignedNaN: bits = narrow >= kSign ? kSign : narrow == 0 ? 0 : sign | narrow;
    }
  }

  explicit operator float() const {
    const uint32_t magnitude = bits & (kSign - 1);
    uint32_t wide = (magnitude << kDropped) + kRebias;
    if (kBias != 127 && magnitude < 1 << kMantissa)
      wide = std::bit_cast<uint32_t>(std::bit_cast<float>(kSubnormalBase + magnitude) -
                                     std::bit_cast<float>(kSubnormalBase));
    if (kSpecials == Specials::Both && magnitude >= kInfinity) wide |= 0x7F800000;
    if (kSpecials == Specials::NaN ? magnitude == kSign - 1 : kSpecials == Specials::UnsignedNaN && bits == kSign)
      wide = 0x7FC00000;
    return std::bit_cast<float>((bits & kSign) != 0 ? wide | 0x80000000 : wide);
  }

  Bits bits;
};

/// A bool, which in a file may be any byte.
struct Truth {
  Truth() = default;
  template <class Number>
  explicit Truth(Number number) : bits(number != 0) {}
  explicit operator int64_t() const { return bits != 0 ? 1 : 0; }

  uint8_t bits;
};

/// Calls `visit` with an element's type, and with a wide type that holds each of its values. False if there is none.
template <class Visit>
bool withTypes(DType dtype, const Visit& visit) {
  using enum Specials;
  switch (dtype) {
  case DType::Bool: visit(Truth(), int64_t()); break;
  case DType::UInt8: visit(uint8_t(), int64_t()); break;
  case DType::UInt16: visit(uint16_t(), int64_t()); break;
  case DType::UInt32: visit(uint32_t(), int64_t()); break;
  case DType::UInt64: visit(uint64_t(), uint64_t()); break;
  case DType::Int8: visit(int8_t(), int64_t()); break;
  case DType::Int16: visit(int16_t(), int64_t()); break;
  case DType::Int32: visit(int32_t(), int64_t()); break;
  case DType::Int64: visit(int64_t(), int64_t()); break;
  case DType::Float64: visit(double(), double()); break;
  case DType::Float32: visit(float(), float()); break;
  case DType::Float16: visit(NarrowFloat<uint16_t, 10, 15, Both>(), float()); break;
  case DType::BFloat16: visit(NarrowFloat<uint16_t, 7, 127, Both>(), float()); break;
  case DType::Float8E5M2: visit(NarrowFloat<uint8_t, 2, 15, Both>(), float()); break;
  case DType::Float8E4M3FN: visit(NarrowFloat<uint8_t, 3, 7, NaN>(), float()); break;
  case DType::Float8E5M2FNUZ: visit(NarrowFloat<uint8_t, 2, 16, UnsignedNaN>(), float()); break;
  case DType::Float8E4M3FNUZ: visit(NarrowFloat<uint8_t, 3, 8, UnsignedNaN>(), float()); break;
  default: return false;
  }
  return true;
}

/// False for nearly every number that `To` holds, and cheap enough for vector instructions.
template <class To, class Wide>
bool mayExceed(Wide number) {
  if constexpr (std::is_same_v<To, Truth> || std::is_same_v<To, Wide> || std::is_same_v<To, double>)
    return false;
  else if constexpr (std::is_same_v<To, float>)
    return std::abs(static_cast<double>(number)) > std::numeric_limits<float>::max();
  else if constexpr (std::is_integral_v<To>)
    return true;
  else
    return std::abs(static_cast<float>(number)) > To::kLargest;
}

/// For a number that `mayExceed`. A float is cut to an integer towards 0.
template <class To, class Wide>
bool holds(Wide number) {
  if constexpr (std::is_integral_v<To> && std::is_integral_v<Wide>)
    return std::in_range<To>(number);
  else if constexpr (std::is_integral_v<To>)
    return std::trunc(number) >= static_cast<double>(std::numeric_limits<To>::min()) &&
           number < std::ldexp(1.0, std::numeric_limits<To>::digits);
  else if constexpr (std::is_floating_point_v<To>)
    return std::isinf(number) || !std::isinf(static_cast<To>(number));
  else if constexpr (std::is_same_v<To, Truth>)
    return true;
  else
    return To::holdsLarge(number);
}

constexpr int64_t kCastBlock = 512;

/// A block of fixed length lets the compiler use vector instructions.
template <class Wide>
void storeBlock(const Wide (&numbers)[kCastBlock], char* target, DType to, int64_t count) {
  withTypes(to, [&]<class To>(To, auto) {
    int suspects = 0;
    for (const Wide number : numbers) suspects += mayExceed<To>(number) ? 1 : 0;
    for (int64_t i = 0; suspects > 0 && i < count; ++i)
      if (mayExceed<To>(numbers[i]) && !holds<To>(numbers[i]))
        throw OutOfRange(fmt::format("its value {} is beyond the range of {}", numbers[i], to));
    To block[kCastBlock];
    for (int64_t i = 0; i < kCastBlock; ++i) block[i] = static_cast<To>(numbers[i]);
    std::memcpy(target, block, count * sizeof(To));
  });
}

void castReal(const char* source, DType from, char* target, DType to, int64_t count) {
  withTypes(from, [&]<class From, class Wide>(From, Wide) {
    From block[kCastBlock] = {};
    Wide numbers[kCastBlock];
    for (int64_t done = 0; done < count; done += kCastBlock) {
      const int64_t length = std::min(kCastBlock, count - done);
      std::memcpy(block, source + done * sizeof(From), length * sizeof(From));
      for (int64_t i = 0; i < kCastBlock; ++i)
        numbers[i] = static_cast<Wide>(block[i]);  // NOLINT(bugprone-signed-char-misuse)
      storeBlock(numbers, target + done * itemSize(to), to, length);
    }
  });
}

}  // namespace

bool canConvert(DType from, DType to) {
  auto isNumber = [](DType dtype) { return withTypes(toReal(dtype), [](auto, auto) {}); };
  return from == to || (isNumber(from) && isNumber(to) && (!isComplex(from) || isComplex(to)));
}

void cast(const char* source, DType from, char* target, DType to, int64_t count) {
  if (from == to) return void(std::memcpy(target, source, count * itemSize(to)));
  castReal(source, toReal(from), target, toReal(to), isComplex(from) ? 2 * count : count);
  if (isComplex(from) || !isComplex(to)) return;
  const int64_t part = itemSize(toReal(to));
  for (int64_t i = count; i-- > 0;) {
    std::memmove(target + 2 * i * part, target + i * part, part);
    std::memset(target + (2 * i + 1) * part, 0, part);
  }
}

}  // namespace metatrace::checkpoint
