// The calls by which a pickle rebuilds tensors.

#include "metatrace/formats/torch_save.h"
#include "metatrace/tensor/format.h"

namespace metatrace {
namespace {

using pickle::Kind;
using pickle::Value;

struct Rebuild {
  /// What follows `_rebuild_`. Empty if the value is no such call.
  std::string_view function;
  Value arguments;
  Value core;
  bool isParameter = false;
  bool requiresGrad = false;
};

/// Looks through the calls that only wrap a tensor.
Rebuild findRebuild(Value value) {
  constexpr int kMostWrappers = 8;
  constexpr std::string_view kPrefix = "_rebuild_";
  Rebuild found{.function = {}, .arguments = value.arguments(), .core = value};
  Value callee = value.callee();
  for (int depth = 0; depth < kMostWrappers; ++depth) {
    const std::string_view module = callee[0].text();
    const std::string_view name = callee[1].text();
    if ((module != "torch._utils" && module != "torch._tensor") || !name.starts_with(kPrefix)) break;
    if (name.starts_with("_rebuild_from_type")) {
      callee = found.arguments[0];
      found.arguments = found.arguments[2];
    } else if (name.starts_with("_rebuild_parameter")) {
      found.isParameter = true;
      found.requiresGrad = found.arguments[1].isTrue();
      found.core = found.arguments[0];
      callee = found.core.callee();
      found.arguments = found.core.arguments();
    } else {
      found.function = name.substr(kPrefix.size());
      break;
    }
  }
  return found;
}

bool isStrided(std::string_view function) {
  return function == "tensor" || function == "tensor_v2" || function == "tensor_v3";
}

bool isWrapperSubclass(std::string_view function) { return function == "wrapper_subclass"; }

}  // namespace

DType pickledDType(Value value) {
  if (value.is(Kind::Global) && value[0].text() == "torch")
    if (const std::optional<DType> dtype = parseDType(value[1].text()); dtype && *dtype <= DType::Float8E5M3FNU)
      return *dtype;
  throw InputError(fmt::format("{} is no known dtype", describe(value)));
}

Layout pickledLayout(Value value) {
  std::string_view name = value.arguments()[0].text();
  if (name.starts_with("torch.")) name.remove_prefix(6);
  if (const std::optional<Layout> layout = parseLayout(name)) return *layout;
  throw InputError(fmt::format("{} is no known layout", describe(value.isObject() ? value.arguments()[0] : value)));
}

Ints pickledInts(Value value) {
  const Value list = value.callee().isGlobal("torch", "Size") ? value.arguments()[0] : value;
  bool isValid = list.is(Kind::Tuple) || list.is(Kind::List);
  if (isValid && list.items().size() > kHighestRank)
    throw InputError(fmt::format("it has more than {} dimensions", kHighestRank));
  Ints numbers;
  for (const Value item : list.items()) {
    isValid &= item.is(Kind::Int);
    numbers.push_back(item.integer().value_or(0));
  }
  if (!isValid) throw InputError(fmt::format("{} is no list of 64-bit integers", describe(value)));
  return numbers;
}

bool TorchArchive::isTensor(Value value) {
  const std::string_view function = findRebuild(value).function;
  return isStrided(function) || isWrapperSubclass(function) || function == "qtensor" || function == "sparse_tensor" ||
         function == "meta_tensor_no_storage" || function == "device_tensor_from_cpu_tensor";
}

void TorchArchive::readStrided(Value arguments, SavedTensor& tensor) const {
  const Storage held = storage(arguments[0]);
  StoredTensor& stored = tensor.stored;
  const bool hasOwnDType = arguments[6].is(Kind::Global);
  stored.storage = held.bytes;
  stored.dtype = hasOwnDType ? pickledDType(arguments[6]) : held.dtype.value_or(DType::UInt8);
  stored.sizes = pickledInts(arguments[2]);
  stored.strides = pickledInts(arguments[3]);
  stored.offset = arguments[1].integer().value_or(-1);
  stored.isConj = arguments[hasOwnDType ? 7 : 6].field("conj").isTrue();
  stored.isNeg = arguments[hasOwnDType ? 7 : 6].field("neg").isTrue();
  stored.isBigEndian = isBigEndian_;
  tensor.device = parseDevice(held.device).value_or(Device());
  tensor.requiresGrad |= arguments[4].isTrue();
}

std::optional<SavedTensor> TorchArchive::tensor(Value value) const {
  if (!isTensor(value)) return std::nullopt;
  const auto [function, arguments, core, isParameter, requiresGrad] = findRebuild(value);
  SavedTensor tensor{.stored = {}, .requiresGrad = requiresGrad, .isParameter = isParameter, .core = core};
  StoredTensor& stored = tensor.stored;
  auto withoutData = [&](DType dtype, Value sizes, std::string_view why) {
    stored = {.dtype = dtype, .sizes = pickledInts(sizes)};
    tensor.whyNoData = why;
  };
  auto part = [&](Value inner) {
    SavedTensor plain;
    readStrided(findRebuild(inner).arguments, plain);
    return plain.stored;
  };

  if (isStrided(function)) {
    readStrided(arguments, tensor);
  } else if (function == "device_tensor_from_cpu_tensor") {
    stored = part(arguments[0]);
    if (stored.dtype != pickledDType(arguments[1]))
      withoutData(pickledDType(arguments[1]), arguments[0].arguments()[2], "it is stored in another dtype");
  } else if (function == "qtensor") {
    withoutData(storage(arguments[0]).dtype.value_or(DType::UInt8), arguments[2], "it is quantized");
  } else if (function == "sparse_tensor") {
    tensor.layout = pickledLayout(arguments[0]);
    const size_t values = tensor.layout == Layout::SparseCoo ? 1 : 2;
    withoutData(part(arguments[1][values]).dtype, arguments[1][values + 1], "it is sparse");
  } else if (isWrapperSubclass(function)) {
    withoutData(pickledDType(arguments[1]), arguments[2], "it is a subclass whose data only its own code can read");
  } else {
    withoutData(pickledDType(arguments[0]), arguments[1], "it was on the meta device");
    tensor.device = {DeviceType::Meta};
  }

  contiguousBytes(stored.sizes, stored.dtype);
  if (stored.storage)
    checkFitsStorage(stored.dtype, stored.sizes, stored.strides, stored.offset, stored.storage->size());
  return tensor;
}

}  // namespace metatrace
