// Writing inferred shapes into a model. Only the top-level graph's `value_info` changes, and the location of external
// data that cannot keep its own. The rest is copied as it is.

#include "metatrace/formats/atomic_file.h"
#include "metatrace/formats/foreign_file.h"
#include "metatrace/formats/zip.h"
#include "metatrace/frontends/onnx.h"
#include "metatrace/support/interruption.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/modes.h"
#include "metatrace/tensor/onnx_dtype.h"
#include "onnx/data_copies.h"
#include "onnx/dimensions.h"
#include "onnx/reader.h"
#include "onnx/wire.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/STLExtras.h>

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
    checkInterruption();
  }
  // An entry that is replaced keeps its documentation and metadata.
  for (const Bytes old : top.valueInfos)
    if (const auto found = infos.find(nameOfValue(old)); found != infos.end())
      for (Fields field(old); field.next();)
        if (field.number() > 2) found->second += field.whole();
  return infos;
}

Inference inferForFile(const std::shared_ptr<const Graph>& graph) {
  // A file has no place for guards, and a runtime folds the ranks that it declares.
  const ModeScope modes({.guardsRanks = false});
  return propagate(graph);
}

void writeAnnotated(Bytes model, const Inference& inference, const Locations* locations, PageBudget& pages,
                    const Sink& sink) {
  Splice splice(locations, pages);
  for (Fields field(model); field.next();) {
    if (field.number() != kGraphOfModel) {
      splice.keep(Splice::Message::Model, field);
      continue;
    }
    const auto infos = inferredInfos(inference, decodeGraph(field.bytes(), pages), pages);
    splice.nest(kGraphOfModel, [&] {
      for (Fields inner(field.bytes()); inner.next();)
        if (inner.number() != kValueInfoOfGraph || !infos.count(nameOfValue(inner.bytes())))
          splice.keep(Splice::Message::Graph, inner);
      std::string added;
      for (const auto& [name, info] : infos) added += bytesField(kValueInfoOfGraph, info);
      splice.add(std::move(added));
    });
  }
  for (const Bytes bytes : splice.parts()) pages.stream(bytes, sink);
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
    model.graph_ = onnx::readModel({model.bytes_, path, model.file_.get()}, rules);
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
  Inference inference = onnx::inferForFile(graph_);
  onnx::PageBudget pages(file_.get());
  onnx::writeAnnotated(bytes_, inference, nullptr, pages, sink);
  return inference;
}

Inference OnnxModel::annotate(const std::string& path) const {
  try {
    onnx::PageBudget pages(file_.get());
    onnx::DataCopies copies(path_, path, onnx::findLocations(bytes_, pages));
    Inference inference = onnx::inferForFile(graph_);
    writeFileAtomically(path, [&](const Sink& sink) {
      onnx::writeAnnotated(bytes_, inference, copies.make(inference.warnings), pages, sink);
    });
    copies.keep();
    return inference;
  } catch (const InputError& error) {
    throw InputError(path + ": " + error.what());
  }
}

}  // namespace metatrace
