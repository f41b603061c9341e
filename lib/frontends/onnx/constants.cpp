#include "onnx/constants.h"

#include "metatrace/formats/foreign_file.h"
#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/onnx_dtype.h"
#include "onnx/external_data.h"
#include "onnx/wire.h"

#include <llvm/ADT/APFloat.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <cmath>

namespace metatrace::onnx {
namespace {

/// Enough for scales, regions and short tables. Longer vectors of such dtypes are taken for weights.
constexpr int64_t kMostScales = 64;

void checkSizes(const Constant& constant) {
  int64_t bits = packedBits(constant.dtype.value_or(DType::UInt8));
  for (const SymInt size : constant.sizes)
    if (*size.constant() < 0 || llvm::MulOverflow(bits, *size.constant(), bits) || bits >= int64_t{1} << 62)
      throw InputError(fmt::format("the tensor {} cannot have the sizes {}", constant.name, constant.sizes));
}

void addSizes(const Fields& field, Constant& constant) {
  field.forEachInteger([&](int64_t size) {
    if (constant.sizes.size() == kHighestRank) throw InputError("a tensor cannot have more than 64 dimensions");
    constant.sizes.push_back(size);
  });
}

/// 0 for a tensor that no shape can hang on.
int64_t countToRead(const Constant& constant) {
  const DType dtype = constant.dtype.value_or(DType::String);
  const bool mayBeShape = dtype == DType::Int64 || dtype == DType::Int32 || dtype == DType::Bool;
  const bool mayBeScales =
      (isInteger(dtype) || (isFloating(dtype) && itemSize(dtype) > 1)) && constant.sizes.size() <= 1;
  const int64_t most = mayBeShape ? kMostStoredElements : mayBeScales ? kMostScales : 0;
  const int64_t count = most == 0 ? 0 : *product(constant.sizes).constant();
  return count <= most ? count : 0;
}

/// From the low bits of a word. None for a number that formulas cannot hold.
Arg elementOfBits(uint64_t bits, DType dtype) {
  const auto width = static_cast<unsigned>(packedBits(dtype));
  bits &= llvm::maskTrailingOnes<uint64_t>(width);
  if (dtype == DType::Bool) return Arg(SymBool(bits != 0));
  if (name(dtype).starts_with("int")) return Arg(SymInt(llvm::SignExtend64(bits, width)));
  if (isInteger(dtype)) return bits <= INT64_MAX ? Arg(SymInt(static_cast<int64_t>(bits))) : Arg();
  const double value = dtype == DType::Float64   ? std::bit_cast<double>(bits)
                       : dtype == DType::Float32 ? std::bit_cast<float>(static_cast<uint32_t>(bits))
                       : dtype == DType::BFloat16
                           ? std::bit_cast<float>(static_cast<uint32_t>(bits << 16))
                           : llvm::APFloat(llvm::APFloat::IEEEhalf(), {16, bits}).convertToDouble();
  return std::isfinite(value) ? Arg(SymFloat(value)) : Arg();
}

std::span<const Arg> keepIfAllKnown(std::span<const Arg> elements, ArgArena& arena) {
  return llvm::any_of(elements, [](const Arg& arg) { return arg.isNone(); }) ? std::span<const Arg>()
                                                                             : arena.save(elements);
}

/// The field that holds such elements where there is no `raw_data`.
uint64_t fieldOfElements(DType dtype) {
  switch (dtype) {
  case DType::Float32: return 4;
  case DType::Int64: return 7;
  case DType::Float64: return 10;
  case DType::UInt32:
  case DType::UInt64: return 11;
  default: return 5;
  }
}

}  // namespace

Bytes nameOfTensor(Bytes tensor) { return bytesIn(tensor, 8); }
Bytes nameOfSparseTensor(Bytes tensor) { return nameOfTensor(bytesIn(tensor, 1)); }

std::optional<Bytes> ConstantReader::externalData(Bytes tensor, size_t length) {
  std::string location;
  uint64_t offset = 0, statedLength = 0;
  for (Fields field(tensor); field.next();) {
    if (field.number() != 13) continue;
    const Bytes key = bytesIn(field.bytes(), 1);
    const llvm::StringRef value = bytesIn(field.bytes(), 2);
    if (key == "location") location = value;
    if (key == "offset" && value.getAsInteger(10, offset)) throwDamaged();
    if (key == "length" && value.getAsInteger(10, statedLength)) throwDamaged();
  }
  if (statedLength != 0 && statedLength != length)
    throw InputError(fmt::format("the tensor {} takes {} bytes, but the length of its external data is {}",
                                 nameOfTensor(tensor), length, statedLength));
  const auto [entry, isNew] = files_.try_emplace(location);
  try {
    if (isNew) entry->second = std::make_unique<MappedFile>(findExternalFile(source_.path, location));
    if (!entry->second) return std::nullopt;
    const Bytes bytes = entry->second->bytes();
    if (const Bytes kind = describeStandIn(bytes); !kind.empty()) throw InputError(fmt::format("it is {}", kind));
    if (offset > bytes.size() || length > bytes.size() - offset) throw InputError("it is too short");
    entry->second->dropPages();
    return bytes.substr(offset, length);
  } catch (const InputError& error) {
    entry->second.reset();
    builder_.addWarning(fmt::format("the external data in {} is not read ({}), so a size that hangs on a constant "
                                    "there counts as depending on data",
                                    location, error.what()));
    return std::nullopt;
  }
}

Constant ConstantReader::dense(Bytes tensor) {
  Constant constant;
  std::optional<Bytes> raw;
  bool isExternal = false;
  for (Fields field(tensor); field.next();) {
    if (field.number() == 1) addSizes(field, constant);
    if (field.number() == 2) constant.dtype = dtypeOfOnnxNumber(field.integer());
    if (field.number() == 8) constant.name = field.bytes();
    if (field.number() == 9) raw = field.bytes();
    if (field.number() == 14) isExternal = field.integer() == 1;
  }
  checkSizes(constant);
  const int64_t count = countToRead(constant);
  if (count == 0) return constant;

  const DType dtype = *constant.dtype;
  const auto width = static_cast<size_t>(itemSize(dtype));
  if (isExternal && !(raw = externalData(tensor, count * width))) return constant;
  llvm::SmallVector<Arg, 16> elements;
  auto add = [&](uint64_t bits) {
    if (std::ssize(elements) <= count) elements.push_back(elementOfBits(bits, dtype));
  };
  for (size_t at = 0; raw && raw->size() == count * width && at < raw->size(); at += width) {
    uint64_t bits = 0;
    std::memcpy(&bits, raw->data() + at, width);
    add(bits);
  }
  for (Fields field(raw ? "" : tensor); field.next();) {
    if (field.number() != fieldOfElements(dtype)) continue;
    if (dtype == DType::Float32)
      field.forEachReal<uint32_t>(add);
    else if (dtype == DType::Float64)
      field.forEachReal<uint64_t>(add);
    else
      field.forEachInteger(add);
  }
  if (elements.empty() && raw.value_or("").empty()) return constant;  // Its data was stripped.
  if (std::ssize(elements) != count)
    throw InputError(fmt::format("the data of the tensor {} does not fit its sizes {}", constant.name, constant.sizes));
  constant.elements = keepIfAllKnown(elements, builder_.arena());
  return constant;
}

Constant ConstantReader::sparse(Bytes tensor) {
  const Constant values = dense(messageIn(tensor, 1, "a sparse tensor's values"));
  Constant constant{values.name, values.dtype, {}};
  for (Fields field(tensor); field.next();)
    if (field.number() == 3) addSizes(field, constant);
  checkSizes(constant);
  const int64_t count = countToRead(constant);
  if (count == 0) return constant;

  // An index is a position in row-major order, or a row of coordinates.
  const Constant indices = dense(messageIn(tensor, 2, "a sparse tensor's indices"));
  const size_t depth = indices.sizes.size() == 2 ? constant.sizes.size() : 1;
  if (!product(values.sizes).isSameAs(values.elements.size()) ||
      indices.elements.size() != depth * values.elements.size())
    return constant;
  std::vector<Arg> elements(count, elementOfBits(0, *constant.dtype));
  for (size_t i = 0; i < values.elements.size(); ++i) {
    SymInt position = 0;
    for (size_t dim = 0; dim < depth; ++dim)
      position = (dim == 0 ? 0 : position * constant.sizes[dim]) + indices.elements[i * depth + dim].symInt();
    if (((position < 0) | (position >= count)).isTrue())
      throw InputError(fmt::format("an index of the sparse tensor {} is out of range", constant.name));
    elements[position.inlineValue()] = values.elements[i];
  }
  constant.elements = builder_.arena().save(elements);
  return constant;
}

Constant ConstantReader::ofAttribute(const AttributeMessage& attribute) {
  using Type = AttributeMessage::Type;
  const Type type = attribute.type;
  const Bytes message = attribute.parts.empty() ? "" : attribute.parts.back();
  if (type == Type::Tensor) return dense(message);
  if (type == Type::SparseTensor) return sparse(message);
  if (type == Type::String || type == Type::Strings)
    return {attribute.name, DType::String, type == Type::String ? Dims() : Dims{attribute.parts.size()}};

  const bool isReal = type == Type::Float || type == Type::Floats;
  const bool isList = type == Type::Floats || type == Type::Ints;
  if (!isReal && !isList && type != Type::Int)
    throw InputError("the value of a Constant is no tensor, number or string");
  const size_t given = isReal ? attribute.reals.size() : attribute.integers.size();
  Constant constant{attribute.name, isReal ? DType::Float32 : DType::Int64, isList ? Dims{given} : Dims()};
  std::vector<Arg> elements(countToRead(constant), elementOfBits(0, *constant.dtype));
  for (size_t i = 0; i < std::min(given, elements.size()); ++i)
    elements[i] =
        elementOfBits(isReal ? std::bit_cast<uint32_t>(attribute.reals[i]) : attribute.integers[i], *constant.dtype);
  constant.elements = keepIfAllKnown(elements, builder_.arena());
  return constant;
}

}  // namespace metatrace::onnx
