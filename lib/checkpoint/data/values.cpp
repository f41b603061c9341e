#include "data/values.h"

#include "metatrace/formats/torch_save.h"
#include "metatrace/symbolic/evaluate.h"
#include "metatrace/tensor/format.h"

#include <deque>

namespace metatrace::checkpoint {

TensorData TensorData::allocate(DType dtype, const Ints& sizes) {
  const std::shared_ptr<char[]> memory(new char[contiguousBytes(sizes, dtype)]);
  return {.first = memory.get(), .dtype = dtype, .sizes = sizes, .strides = rowMajorStrides(sizes), .owner = memory};
}

TensorData TensorData::narrowed(const Box& box) const {
  TensorData part = *this;
  part.sizes = box.sizes;
  if (box.volume() == 0) return part;
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    if (box.offsets[dim] > 0)
      part.first = static_cast<char*>(part.first) + box.offsets[dim] * strides[dim] * itemSize(dtype);
  return part;
}

void checkData(const TensorData& data) {
  contiguousBytes(data.sizes, data.dtype);
  if (elementsSpanned(data.sizes, data.strides) > 0 && !data.first) throw InputError("it has no memory");
  if (!data.device.isCpu() && !data.device.isCuda())
    throw InputError(fmt::format("it is on {}, and only the host and CUDA devices can be reached", data.device));
}

Tensor Tensor::of(TensorData data) {
  Tensor tensor{{data.dtype, data.sizes}};
  tensor.shards.push_back({Box::whole(data.sizes), std::move(data)});
  return tensor;
}

Tensor Tensor::of(const MetaTensor& tensor) {
  TensorInfo info{.dtype = tensor.dtype(), .requiresGrad = tensor.requiresGrad()};
  Bindings examples;
  if (!tensor.numel().isConstant() || tensor.numel().isSameAs(0))
    for (const Symbol& symbol : tensor.storage()->env().symbols())
      if (symbol.example) examples[symbol.name] = *symbol.example;
  try {
    for (const SymInt size : tensor.sizes()) info.sizes.push_back(evaluate(size, examples));
  } catch (const InputError& error) {
    throw Unsupported(fmt::format("{} has no example sizes: {}", tensor, error.what()));
  }
  return {info, {{Box::whole(info.sizes)}}};
}

static Bytes archiveOf(TorchWriter& writer, pickle::Value value) {
  Bytes bytes;
  writer.write(value, [&](std::string_view part) { bytes.archive += part; });
  return bytes;
}

Bytes Bytes::of(const Scalar& value) {
  TorchWriter writer;
  pickle::Value root;
  if (const auto* truth = std::get_if<bool>(&value)) root = pickle::Value::ofBool(*truth);
  if (const auto* integer = std::get_if<int64_t>(&value)) root = writer.arena().integer(*integer);
  if (const auto* real = std::get_if<double>(&value)) root = writer.arena().real(*real);
  if (const auto* text = std::get_if<std::string>(&value)) root = writer.arena().string(*text);
  return archiveOf(writer, root);
}

std::optional<Bytes::Scalar> Bytes::scalar() const {
  const TorchArchive opened(sourceOf(archive));
  const pickle::Value root = opened.root();
  switch (root.kind()) {
  case pickle::Kind::None: return Scalar();
  case pickle::Kind::Bool: return root.isTrue();
  case pickle::Kind::Int: return root.integer().value_or(0);
  case pickle::Kind::Float: return root.real();
  case pickle::Kind::String: return std::string(root.text());
  default: return std::nullopt;
  }
}

/// A list that is saved as one item holds only Bytes and such lists.
static pickle::Value pickled(const State& value, TorchWriter& writer, std::deque<TorchArchive>& parts) {
  if (const Bytes* bytes = std::get_if<Bytes>(&value)) {
    writer.adopt(parts.emplace_back(sourceOf(bytes->archive)));
    return parts.back().root();
  }
  std::vector<pickle::Value> items;
  for (const State& item : std::get<List>(value)) items.push_back(pickled(item, writer, parts));
  return writer.arena().container(pickle::Kind::List, items);
}

Bytes packed(const State& value) {
  if (const Bytes* bytes = std::get_if<Bytes>(&value)) return *bytes;
  TorchWriter writer;
  std::deque<TorchArchive> parts;
  return archiveOf(writer, pickled(value, writer, parts));
}

}  // namespace metatrace::checkpoint
