// MLIR in the `func` dialect, so that it needs no dialect of ours. An operator is a call of a function that is only
// declared, a subgraph is a function, and formulas are attributes.

#include "metatrace/graph/source_paths.h"
#include "metatrace/serialize/value_writer.h"
#include "metatrace/support/interruption.h"
#include "metatrace/tensor/format.h"
#include "phrases.h"
#include "selection.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>

namespace metatrace {
namespace {

using Texts = std::vector<std::string>;

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text)
    result += llvm::isPrint(c) && c != '"' && c != '\\' ? std::string(1, c)
                                                        : fmt::format("\\{:02X}", static_cast<unsigned char>(c));
  return result + "\"";
}

std::string listOf(const Texts& items) { return "[" + llvm::join(items, ", ") + "]"; }

/// A dtype that MLIR 16 lacks is an integer of its width.
std::string elementType(DType dtype) {
  if (isComplex(dtype)) return fmt::format("complex<{}>", elementType(toReal(dtype)));
  switch (dtype) {
  case DType::Bool: return "i1";
  case DType::BFloat16: return "bf16";
  case DType::Float8E5M2: return "f8E5M2";
  case DType::Float8E4M3FN: return "f8E4M3FN";
  default: break;
  }
  const bool isFloat = isFloating(dtype) && itemSize(dtype) > 1;
  return fmt::format("{}{}", isFloat ? "f" : name(dtype).starts_with("uint") ? "ui" : "i", 8 * itemSize(dtype));
}

std::string staticOr(SymInt value, int64_t least) {
  return value.constant().value_or(-1) >= least ? toString(value) : "?";
}

std::string mlirType(const Inferred& value) {
  constexpr std::string_view kScalars[] = {"index", "i1", "f64"};
  if (const std::optional<SymScalar> scalar = value.scalar()) return std::string(kScalars[scalar->index()]);
  const MetaTensor* tensor = value.tensor();
  if (!tensor) return "none";
  std::string sizes;
  Texts strides;
  for (const SymInt size : tensor->sizes()) sizes += staticOr(size, 0) + "x";
  for (const SymInt stride : tensor->strides()) strides.push_back(staticOr(stride, 1));  // MLIR has no static stride 0.
  return fmt::format("memref<{}{}, strided<{}, offset: {}>>", sizes, elementType(tensor->dtype()), listOf(strides),
                     staticOr(tensor->offset(), 0));
}

class MlirDump {
public:
  explicit MlirDump(const Inference& inference)
      : inference_(inference), graph_(*inference.graph), literals_(inference) {}

  void write(std::span<const NodeId> nodes, const Sink& sink) {
    function("main", graph_.top(), nodes);
    Texts symbols, definitions;
    for (const Symbol& symbol : inference_.env.symbols())
      symbols.push_back(quoted(toString(symbol.range, symbol.name)));
    const std::string guards = conditions(inference_.env.guards());
    const std::string layouts = conditions(inference_.layoutGuards());
    for (const Printer::Definition& each : printer_.definitions())
      definitions.push_back(quoted(each.name + " = " + each.text));
    sink(fmt::format(
        "module attributes {{\n  metatrace.symbols = {},\n  metatrace.definitions = {},\n  metatrace.guards = {},\n"
        "  metatrace.layout_guards = {}\n}} {{\n",
        listOf(symbols), listOf(definitions), guards, layouts));
    for (const std::string& part : functions_) sink(part);
    sink(declarations_ + "}\n");
  }

private:
  std::string formula(const SymScalar& value) { return quoted(printer_.print(value)); }

  std::string conditions(const std::vector<Guard>& guards) {
    Texts texts;
    for (const Guard& guard : guards) texts.push_back(formula(guard.condition));
    return listOf(texts);
  }

  std::string formulas(const Dims& dims) {
    Texts texts;
    for (const SymInt value : dims) texts.push_back(formula(value));
    return listOf(texts);
  }

  std::string describe(ValueId id) {
    const Inferred& value = inference_.values[id];
    std::string text = "{name = " + quoted(graph_.values[id].name);
    if (const MetaTensor* tensor = value.tensor()) {
      text += fmt::format(", dtype = \"{}\", sizes = {}", tensor->dtype(), formulas(tensor->sizes()));
      text += ", strides = " + formulas(tensor->strides());
      text += fmt::format(", offset = {}, storage = {}, device = \"{}\"", formula(tensor->offset()),
                          storages_(tensor->storage().get()), tensor->device());
      text += fmt::format("{}{}", tensor->isConj() ? ", conj" : "", tensor->isNeg() ? ", neg" : "");
    } else if (const std::optional<SymScalar> scalar = value.scalar()) {
      text += ", value = " + formula(*scalar);
    } else if (!value.isKnown()) {
      text += ", unknown = " + quoted(inference_.whyUnknown(value));
    }
    return text + (value.status == Inferred::Status::Recorded ? ", recorded}" : "}");
  }

  /// A value is shown by its place among the operands.
  std::string argument(const Arg& arg, size_t& operands) {
    switch (arg.kind()) {
    case Arg::Kind::None: return "unit";
    case Arg::Kind::Value: return fmt::format("{{operand = {}}}", operands++);
    case Arg::Kind::Graph: {
      const std::string name = fmt::format("graph_{}", arg.graph());
      function(name, graph_.blocks[arg.graph()], graph_.blocks[arg.graph()].nodes);
      return "@" + name;
    }
    case Arg::Kind::List: {
      Texts items;
      for (const Arg& item : arg.list()) items.push_back(argument(item, operands));
      return listOf(items);
    }
    default: break;
    }
    const bool isInteger = arg.kind() == Arg::Kind::Int && arg.symInt().isConstant();
    if (isInteger) return toString(arg.symInt());
    if (arg.kind() == Arg::Kind::Bool && arg.symBool().isConstant()) return arg.symBool().isTrue() ? "true" : "false";
    return quoted(arg.kind() == Arg::Kind::String ? std::string(arg.string()) : literalText(arg, literals_, printer_));
  }

  Texts typesOf(std::span<const ValueId> values) const {
    Texts types;
    for (const ValueId value : values) types.push_back(mlirType(inference_.values[value]));
    return types;
  }

  static std::string variables(std::span<const ValueId> values) {
    Texts names;
    for (const ValueId value : values) names.push_back(fmt::format("%v{}", value));
    return llvm::join(names, ", ");
  }

  static std::vector<ValueId> valuesIn(std::span<const Arg> args) {
    std::vector<ValueId> values;
    forEachValue(args, [&](ValueId value) { values.push_back(value); });
    return values;
  }

  /// A function has one type, so an operator is declared once for each that it is called with.
  const std::string& declare(std::string_view op, const std::string& type) {
    const auto [entry, isNew] = declared_.try_emplace(std::string(op) + type);
    if (isNew) {
      entry->second = "@" + quoted(fmt::format("{}#{}", op, declared_.size()));
      declarations_ += fmt::format("  func.func private {}{}\n", entry->second, type);
    }
    return entry->second;
  }

  std::string call(const Node& node) {
    checkInterruption();
    const std::vector<ValueId> operands = valuesIn(node.args);
    const std::vector<ValueId> results = valuesIn(node.outputs);
    const std::string type =
        fmt::format("({}) -> ({})", llvm::join(typesOf(operands), ", "), llvm::join(typesOf(results), ", "));
    Texts args, described;
    size_t count = 0;
    for (const Arg& arg : node.args) args.push_back(argument(arg, count));
    for (const ValueId result : results) described.push_back(describe(result));
    return fmt::format("    {}{}func.call {}({}) {{metatrace.op = {}, metatrace.args = {}, metatrace.results = {}, "
                       "metatrace.module = {}}} : {} loc({})\n",
                       variables(results), results.empty() ? "" : " = ", declare(node.op, type), variables(operands),
                       quoted(node.op), listOf(args), listOf(described), quoted(node.location.module), type,
                       quoted(withoutLocalFolders(node.location.source)));
  }

  /// Part of a block takes what it uses, and returns what its last node makes.
  void function(const std::string& name, const Block& block, std::span<const NodeId> nodes) {
    llvm::DenseSet<ValueId> made;
    for (const NodeId id : nodes) forEachValue(graph_.nodes[id].outputs, [&](ValueId value) { made.insert(value); });
    Texts parameters;
    for (const ValueId value : valuesOf(graph_, block, nodes))
      if (!made.contains(value))
        parameters.push_back(fmt::format("\n      %v{}: {} {{metatrace.value = {}}}", value,
                                         mlirType(inference_.values[value]), describe(value)));
    Texts body;
    for (const NodeId id : nodes) body.push_back(call(graph_.nodes[id]));
    const std::vector<ValueId> results =
        valuesIn(nodes.size() == block.calls.size() ? std::span(block.outputs) : graph_.nodes[nodes.back()].outputs);
    const std::string types = llvm::join(typesOf(results), ", ");
    functions_.push_back(fmt::format("  func.func @{}({}) -> ({}) {{\n", name, llvm::join(parameters, ","), types));
    llvm::move(body, std::back_inserter(functions_));
    functions_.push_back(
        fmt::format("    return {}{}{}\n  }}\n", variables(results), results.empty() ? "" : " : ", types));
  }

  const Inference& inference_;
  const Graph& graph_;
  LiteralFormulas literals_;
  Printer printer_;
  StorageNumbers storages_;
  llvm::StringMap<std::string> declared_;
  /// In parts, since they can take hundreds of megabytes.
  Texts functions_;
  std::string declarations_;
};

}  // namespace

void dumpMlir(const Inference& inference, const DumpOptions& options, const Sink& sink) {
  MlirDump(inference).write(selectNodes(*inference.graph, options), sink);
}

}  // namespace metatrace
