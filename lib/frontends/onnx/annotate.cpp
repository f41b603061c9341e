// Writing inferred shapes into a model. Only the top-level graph's `value_info` changes; the rest is copied as it is.

#include "metatrace/formats/atomic_file.h"
#include "metatrace/formats/foreign_file.h"
#include "metatrace/formats/zip.h"
#include "metatrace/frontends/onnx.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/modes.h"
#include "metatrace/tensor/onnx_dtype.h"
#include "onnx/dimensions.h"
#include "onnx/reader.h"
#include "onnx/wire.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/STLExtras.h>

#include <filesystem>

namespace metatrace {
namespace onnx {
namespace {

class TypeWriter {
public:
  /// An exporter's own `u0` may stay in the file with another meaning, so ours becomes `data_u0`.
  explicit TypeWriter(const ShapeEnv& env) : renamed_(names_) {
    for (const Symbol& symbol : env.symbols())
      if (!symbol.isUnbacked) renamed_(symbol.value);
    for (const Symbol& symbol : env.symbols()) {
      if (!symbol.isUnbacked) continue;
      std::string name = "data_" + symbol.name;
      while (names_.findSymbol(name)) name.insert(0, "data_");
      renamed_.bind(symbol.value, names_.newSymbol(name, symbol.range));
    }
  }

  /// A `TypeProto`, or nothing if the value is not exact.
  std::string typeOf(const Inferred& value, const ShapeEnv& env) {
    if (value.status != Inferred::Status::Exact) return "";
    if (const MetaTensor* tensor = value.tensor()) return tensorType(tensor->dtype(), tensor->sizes());
    const Container* container = value.container();
    if (!container) return "";
    std::string type = tensorType(container->dtype, blendRuns(env, container->runs).sizes);
    if (container->isSequence) type = bytesField(4, bytesField(1, type));
    return container->isOptional ? bytesField(9, bytesField(1, type)) : type;
  }

private:
  std::string tensorType(DType dtype, const std::optional<Dims>& sizes) {
    std::string shape;
    for (const SymInt size : sizes.value_or(Dims())) shape += bytesField(1, dimension(size));
    return bytesField(1, integerField(1, onnxNumberOf(dtype).value_or(0)) + (sizes ? bytesField(2, shape) : ""));
  }

  std::string dimension(SymInt size) {
    if (const std::optional<int64_t> value = size.constant()) return *value < 0 ? "" : integerField(1, *value);
    const auto [entry, isNew] = texts_.try_emplace(size.node());
    if (isNew) {
      const SymInt formula = renamed_(size);
      const Symbol* symbol = names_.asSymbol(formula);
      entry->second = symbol ? nameBehind(symbol->name) : toString(formula);
      // A formula that is too long to stand alone still says which sizes are equal.
      if (!symbol && entry->second.find(" where ") != std::string::npos)
        entry->second = fmt::format("long_formula_{}", texts_.size());
    }
    return bytesField(2, entry->second);
  }

  ShapeEnv names_;
  Substitution renamed_;
  llvm::DenseMap<const detail::Node*, std::string> texts_;
};

/// A `ValueInfoProto` for each exact output of the graph's own nodes, by name.
llvm::MapVector<llvm::StringRef, std::string> inferredInfos(const Inference& inference, const GraphMessage& top,
                                                            PageBudget& pages) {
  const Graph& graph = *inference.graph;
  llvm::DenseMap<llvm::StringRef, ValueId> values;
  auto add = [&](ValueId value) { values[graph.values[value].name] = value; };
  for (const ValueId input : graph.top().inputs) add(input);
  for (const NodeId node : graph.top().nodes) forEachValue(graph.nodes[node].outputs, add);

  TypeWriter types(inference.env);
  llvm::MapVector<llvm::StringRef, std::string> infos;
  for (const Bytes node : top.nodes) {
    for (const Bytes name : decodeNode(node).outputs)
      if (const auto found = values.find(name); found != values.end())
        if (const std::string type = types.typeOf(inference.values[found->second], inference.env); !type.empty())
          infos[found->first] = bytesField(1, name) + bytesField(2, type);
    pages.pass(node);
  }
  // An entry that is replaced keeps its documentation and metadata.
  for (const Bytes old : top.valueInfos)
    if (const auto found = infos.find(nameOfValue(old)); found != infos.end())
      for (Fields field(old); field.next();)
        if (field.number() > 2) found->second += field.whole();
  return infos;
}

/// The graph's new content, as parts of the old one and then `added`.
std::vector<Bytes> annotatedGraph(const Inference& inference, Bytes bytes, PageBudget& pages, std::string& added) {
  const auto infos = inferredInfos(inference, decodeGraph(bytes, pages), pages);
  std::vector<Bytes> parts;
  for (Fields field(bytes); field.next(); pages.pass(field.whole())) {
    if (field.number() == kValueInfoOfGraph && infos.count(nameOfValue(field.bytes()))) continue;
    if (!parts.empty() && parts.back().end() == field.whole().begin())
      parts.back() = {parts.back().begin(), field.whole().end()};
    else
      parts.push_back(field.whole());
  }
  for (const auto& [name, info] : infos) added += bytesField(kValueInfoOfGraph, info);
  parts.emplace_back(added);
  return parts;
}

std::string_view describeOtherFile(Bytes bytes) {
  if (!ZipArchive::hasSignature(bytes)) return describeForeignFile(bytes);
  const std::string_view program = ZipArchive(bytes).describeProgram();
  return program.empty() ? "a zip, such as a torch.save checkpoint" : program;
}

}  // namespace
}  // namespace onnx

OnnxModel OnnxModel::load(const std::string& path, const RuleTable& rules) {
  try {
    OnnxModel model;
    model.path_ = path;
    model.file_ = std::make_shared<MappedFile>(path);
    model.bytes_ = model.file_->bytes();
    if (const std::string_view kind = onnx::describeOtherFile(model.bytes_);
        !kind.empty() || !onnx::startsLikeModel(model.bytes_))
      throw InputError(fmt::format("it is not an ONNX model{}{}", kind.empty() ? "" : ": it is ", kind));
    model.graph_ = onnx::readModel({model.bytes_, path, model.file_.get()}, rules, &model.hasExternalData_);
    return model;
  } catch (const InputError& error) {
    throw InputError(path + ": " + error.what());
  }
}

OnnxModel OnnxModel::read(std::string_view bytes, const RuleTable& rules) {
  OnnxModel model;
  model.bytes_ = bytes;
  model.graph_ = onnx::readModel({bytes}, rules);
  return model;
}

Inference OnnxModel::annotate(const Sink& sink) const {
  // A file has no place for guards, and a runtime folds the ranks that it declares.
  const ModeScope modes({.guardsRanks = false});
  Inference inference = propagate(graph_);
  constexpr size_t kPart = size_t{8} << 20;
  onnx::PageBudget pages(file_.get());
  auto copy = [&](std::string_view bytes) {
    for (size_t at = 0; at < bytes.size(); at += kPart) {
      sink(bytes.substr(at, kPart));
      pages.pass(bytes.substr(at, kPart));
    }
  };
  for (onnx::Fields field(bytes_); field.next();) {
    if (field.number() != onnx::kGraphOfModel) {
      copy(field.whole());
      continue;
    }
    std::string added;
    const std::vector<std::string_view> parts = onnx::annotatedGraph(inference, field.bytes(), pages, added);
    uint64_t length = 0;
    for (const std::string_view part : parts) length += part.size();
    sink(onnx::fieldHeader(onnx::kGraphOfModel, length));
    llvm::for_each(parts, copy);
  }
  return inference;
}

Inference OnnxModel::annotate(const std::string& path) const {
  std::optional<Inference> inference;
  try {
    writeFileAtomically(path, [&](const Sink& sink) { inference = annotate(sink); });
  } catch (const InputError& error) {
    throw InputError(path + ": " + error.what());
  }
  auto folderOf = [](const std::string& file) { return std::filesystem::absolute(file).parent_path(); };
  if (hasExternalData_ && !std::filesystem::equivalent(folderOf(path), folderOf(path_)))
    inference->warnings.push_back(
        fmt::format("{} needs the model's external data beside it, which was not copied", path));
  return std::move(*inference);
}

}  // namespace metatrace
