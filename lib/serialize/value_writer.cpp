#include "metatrace/serialize/value_writer.h"

#include <llvm/ADT/DenseMap.h>

namespace metatrace {

struct StorageNumbers::State {
  llvm::DenseMap<const Storage*, int64_t> numbers;
  int64_t next = 0;
};

StorageNumbers::StorageNumbers() : state_(std::make_unique<State>()) {}
StorageNumbers::~StorageNumbers() = default;

void StorageNumbers::assign(const Storage* storage, int64_t number) {
  state_->numbers[storage] = number;
  state_->next = std::max(state_->next, number + 1);
}

int64_t StorageNumbers::operator()(const Storage* storage) {
  const auto [entry, isNew] = state_->numbers.try_emplace(storage, state_->next);
  if (isNew) ++state_->next;
  return entry->second;
}

void ValueWriter::formula(const SymScalar& value) {
  const auto* integer = std::get_if<SymInt>(&value);
  const auto* truth = std::get_if<SymBool>(&value);
  const auto* real = std::get_if<SymFloat>(&value);
  if (integer && integer->isConstant())
    json_.integer(*integer->constant());
  else if (truth && truth->isConstant())
    json_.raw(truth->isTrue() ? "true" : "false");
  else if (real && real->constant())
    json_.real(*real->constant());
  else
    json_.raw("\"").raw(printer_.print(value)).raw("\"");  // A formula holds nothing that needs an escape.
}

void ValueWriter::condition(SymBool value) { json_.string(printer_.print(value)); }

void ValueWriter::dims(const Dims& dims) {
  json_.join(dims, [this](SymInt value) { formula(value); });
}

void ValueWriter::openTensor(const TensorMeta& meta, Device device, std::optional<int64_t> storage) {
  json_.raw(R"({"dtype":")").raw(name(meta.dtype)).raw(R"(","sizes":[)");
  dims(meta.sizes);
  json_.raw(R"(],"strides":[)");
  dims(meta.strides);
  json_.raw(R"(],"offset":)");
  formula(meta.offset);
  json_.raw(R"(,"device":")").raw(toString(device)).raw("\"");
  if (storage) json_.raw(R"(,"storage":)").integer(*storage);
  if (meta.isConj) json_.raw(R"(,"conj":true)");
  if (meta.isNeg) json_.raw(R"(,"neg":true)");
  if (meta.requiresGrad) json_.raw(R"(,"requires_grad":true)");
}

void ValueWriter::tensor(const MetaTensor& tensor) {
  openTensor(tensor.meta(), tensor.device(), storages_(tensor.storage().get()));
  json_.raw("}");
}

void ValueWriter::container(const Container& container) {
  auto size = [this](SymInt value) { value.isSameAs(Container::kVaries) ? void(json_.raw("null")) : formula(value); };
  auto run = [&](const Container::Run& items) {
    json_.raw(R"({"count":)");
    formula(items.count);
    json_.raw(R"(,"sizes":)");
    (items.sizes ? json_.raw("[").join(*items.sizes, size).raw("]") : json_.raw("null")).raw("}");
  };
  json_.raw(R"({"dtype":)").string(name(container.dtype));
  json_.raw(R"(,"sequence":)").raw(container.isSequence ? "true" : "false");
  if (container.isOptional) {
    json_.raw(R"(,"present":)");
    formula(container.isPresent);
  }
  json_.raw(R"(,"items":[)").join(container.runs, run).raw("]}");
}

void ValueWriter::argument(const Arg& arg) {
  switch (arg.kind()) {
  case Arg::Kind::None: json_.raw("null"); return;
  case Arg::Kind::String: json_.string(arg.string()); return;
  case Arg::Kind::List: json_.raw("[").join(arg.list(), [this](const Arg& item) { argument(item); }).raw("]"); return;
  case Arg::Kind::Tensor:
    json_.raw(R"({"tensor":)");
    tensor(arg.tensor());
    break;
  case Arg::Kind::Container:
    json_.raw(R"({"container":)");
    container(arg.container());
    break;
  case Arg::Kind::Complex:
    json_.raw(R"({"complex":[)").real(arg.complex().real).raw(",").real(arg.complex().imag).raw("]");
    break;
  case Arg::Kind::DType: json_.raw(R"({"dtype":)").string(name(arg.dtype())); break;
  case Arg::Kind::Device: json_.raw(R"({"device":)").string(toString(arg.device())); break;
  case Arg::Kind::Layout: json_.raw(R"({"layout":)").string(name(arg.layout())); break;
  case Arg::Kind::MemoryFormat: json_.raw(R"({"memory_format":)").string(name(arg.memoryFormat())); break;
  default: {
    const SymScalar value = arg.scalar();
    const bool isFloat = arg.kind() == Arg::Kind::Float;
    if (!isFloat && arg.symBool().isConstant() && (arg.kind() == Arg::Kind::Bool || arg.symInt().isConstant()))
      return formula(value);
    json_.raw(isFloat ? R"({"float":)" : R"({"sym":)");
    formula(value);
  }
  }
  json_.raw("}");
}

void ValueWriter::definitions() {
  auto write = [this](const Printer::Definition& entry) { json_.string(entry.name).raw(":").string(entry.text); };
  json_.raw("{").join(printer_.definitions(), write).raw("}");
}

void ValueWriter::symbols(const ShapeEnv& env) {
  auto bound = [this](std::optional<int64_t> value) { value ? json_.integer(*value) : json_.raw("null"); };
  auto write = [&](const Symbol& symbol) {
    json_.string(symbol.name).raw(R"(:{"min":)");
    bound(symbol.range.min);
    json_.raw(R"(,"max":)");
    bound(symbol.range.max);
    json_.raw(symbol.isFloat ? R"(,"is_float":true})" : "}");
  };
  json_.raw("{").join(env.symbols(), write).raw("}");
}

}  // namespace metatrace
