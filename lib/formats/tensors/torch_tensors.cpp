// The calls by which a pickle rebuilds tensors.

#include "metatrace/formats/torch_save.h"
#include "metatrace/tensor/format.h"

#include <llvm/ADT/DenseSet.h>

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

/// A tensor without a storage, of the dtype that a storage's class gives.
StoredTensor kindOn(const TorchArchive::Storage& storage, Value sizes) {
  return {.dtype = storage.dtype.value_or(storage.unknownClass.empty() ? DType::UInt8 : kStandInDType),
          .sizes = pickledInts(sizes),
          .unknownDType = std::string(storage.unknownClass)};
}

/// A call like `call`, with some arguments replaced.
Value withArguments(Value call, std::initializer_list<std::pair<size_t, Value>> changes, pickle::Arena& arena) {
  std::vector<Value> arguments(call.arguments().items().begin(), call.arguments().items().end());
  for (const auto& [position, value] : changes)
    if (position < arguments.size()) arguments[position] = value;
  return arena.object(Kind::Call, call.callee(), arena.container(Kind::Tuple, arguments));
}

}  // namespace

StoredTensor pickledKind(Value dtype, Value sizes) {
  if (!dtype.is(Kind::Global) || dtype[0].text() != "torch" || dtype[1].text().empty())
    throw InputError(fmt::format("{} is no dtype", describe(dtype)));
  const std::optional<DType> known = parseDType(dtype[1].text());
  StoredTensor kind{.dtype = kStandInDType, .sizes = pickledInts(sizes)};
  if (known && *known <= DType::Float8E5M3FNU)
    kind.dtype = *known;
  else
    kind.unknownDType = dtype[1].text();
  return kind;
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
  tensor.device = parseDevice(held.device).value_or(Device());
  tensor.requiresGrad |= arguments[4].isTrue();
  stored = hasOwnDType ? pickledKind(arguments[6], arguments[2]) : kindOn(held, arguments[2]);
  if (!stored.unknownDType.empty()) return;
  stored.storage = held.bytes;
  stored.strides = pickledInts(arguments[3]);
  stored.offset = arguments[1].integer().value_or(-1);
  stored.isConj = arguments[hasOwnDType ? 7 : 6].field("conj").isTrue();
  stored.isNeg = arguments[hasOwnDType ? 7 : 6].field("neg").isTrue();
  stored.isBigEndian = isBigEndian_;
}

std::optional<SavedTensor> TorchArchive::tensor(Value value) const {
  if (!isTensor(value)) return std::nullopt;
  const auto [function, arguments, core, isParameter, requiresGrad] = findRebuild(value);
  SavedTensor tensor{.stored = {}, .requiresGrad = requiresGrad, .isParameter = isParameter, .core = core};
  StoredTensor& stored = tensor.stored;
  auto withoutData = [&](StoredTensor kind, std::string_view why) {
    stored = std::move(kind);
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
    if (StoredTensor kind = pickledKind(arguments[1], arguments[0].arguments()[2]); kind.dtype != stored.dtype)
      withoutData(std::move(kind), "it is stored in another dtype");
  } else if (function == "qtensor") {
    withoutData(kindOn(storage(arguments[0]), arguments[2]), "it is quantized");
  } else if (function == "sparse_tensor") {
    tensor.layout = pickledLayout(arguments[0]);
    const size_t position = tensor.layout == Layout::SparseCoo ? 1 : 2;
    const StoredTensor values = part(arguments[1][position]);
    withoutData(
        {.dtype = values.dtype, .sizes = pickledInts(arguments[1][position + 1]), .unknownDType = values.unknownDType},
        "it is sparse");
  } else if (isWrapperSubclass(function)) {
    withoutData(pickledKind(arguments[1], arguments[2]), "it is a subclass whose data only its own code can read");
  } else {
    withoutData(pickledKind(arguments[0], arguments[1]), "it was on the meta device");
    tensor.device = {DeviceType::Meta};
  }

  contiguousBytes(stored.sizes, stored.dtype);
  if (stored.storage)
    checkFitsStorage(stored.dtype, stored.sizes, stored.strides, stored.offset, stored.storage->size());
  return tensor;
}

std::optional<SavedView> TorchArchive::view(Value value) const {
  const Rebuild found = findRebuild(value);
  if (found.isParameter || (!isStrided(found.function) && found.function != "qtensor")) return std::nullopt;
  SavedTensor tensor;
  readStrided(found.arguments, tensor);
  const StoredTensor& stored = tensor.stored;
  if (!stored.storage || stored.dtype == DType::QUInt4x2 || stored.dtype == DType::QUInt2x4) return std::nullopt;
  checkFitsStorage(stored.dtype, stored.sizes, stored.strides, stored.offset, stored.storage->size());
  return SavedView{value, stored, storage(found.arguments[0]).device};
}

std::vector<SavedView> TorchWriter::viewsIn(Value root) const {
  std::vector<SavedView> views;
  llvm::DenseSet<uintptr_t> viewed;
  llvm::DenseSet<const CheckedBytes*> held;
  forEachCompound(root, [&](Value value) {
    const Value reference = value.isObject() ? findRebuild(value).arguments[0] : value;
    const auto origin = reference.is(Kind::Persistent) ? origins_.find(reference[0].identity()) : origins_.end();
    if (origin == origins_.end() || reference[0][0].text() == "module") return;
    if (!value.isObject()) {
      if (!viewed.contains(value.identity())) held.insert(origin->second->storage(value).bytes.get());
    } else if (std::optional<SavedView> view = origin->second->view(value)) {
      viewed.insert(reference.identity());
      views.push_back(std::move(*view));
    }
  });
  for (SavedView& view : views) view.isStorageHeld = held.contains(view.stored.storage.get());
  return views;
}

void TorchWriter::move(const SavedView& view, Value storage, const StoredTensor& layout) {
  const Rebuild found = findRebuild(view.call);
  const Value plain =
      found.function == "qtensor"
          ? withArguments(arena_.object(Kind::Call, arena_.global("torch._utils", "_rebuild_qtensor"), found.arguments),
                          {{0, storage}, {1, arena_.integer(layout.offset)}}, arena_)
          : tensor(storage, layout, requiresGradInside(view.call));
  replacements_[view.call.identity()] = withWrappersOf(view.call, plain, arena_);
}

Value withWrappersOf(Value original, Value plain, pickle::Arena& arena) {
  const Rebuild found = findRebuild(original);
  // A subclass that wraps other tensors is no plain tensor of another class.
  if (isWrapperSubclass(found.function)) return plain;
  if (found.core.callee()[1].text().starts_with("_rebuild_from_type"))
    plain = withArguments(found.core, {{0, plain.callee()}, {2, plain.arguments()}}, arena);
  return found.isParameter ? withArguments(original, {{0, plain}}, arena) : plain;
}

bool requiresGradInside(Value tensor) {
  const Rebuild found = findRebuild(tensor);
  return isStrided(found.function) && found.arguments[4].isTrue();
}

}  // namespace metatrace
