#include "metatrace/formats/atomic_file.h"
#include "metatrace/graph/builder.h"
#include "metatrace/graph/formulas.h"
#include "metatrace/graph/source_paths.h"
#include "metatrace/graph/verifier.h"
#include "metatrace/serialize/saved_graph.h"
#include "metatrace/serialize/value_writer.h"
#include "metatrace/support/interruption.h"
#include "metatrace/symbolic/replay.h"
#include "saved/format.h"
#include "saved/tables.h"
#include "saved/target.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

namespace metatrace {
namespace saved {
namespace {

/// Those that a reader would not find in the records by itself.
std::vector<DataBinding> bindingsBeyondRecords(const Graph& graph) {
  llvm::DenseMap<const detail::Node*, std::pair<ValueId, int64_t>> implied;
  for (const DataBinding& binding : bindingsInRecords(graph))
    implied[binding.symbol.node()] = {binding.value, binding.dim};
  std::vector<DataBinding> bindings = graph.dataBindings;
  llvm::erase_if(bindings, [&](const DataBinding& binding) {
    const auto found = implied.find(binding.symbol.node());
    return found != implied.end() && found->second == std::pair(binding.value, binding.dim);
  });
  return bindings;
}

/// A file lists only calls as nodes. It places a check or a drop by the number of top-level calls before it.
class Writer {
public:
  Writer(const Graph& graph, Sink sink)
      : graph_(graph), json_(std::move(sink)), values_(json_, /*longestInline=*/0), operators_(operatorTable(graph)),
        modules_(locationTable(graph, &Location::module)), sources_(locationTable(graph, &Location::source)),
        records_(recordTable(graph)), callsBeforeDrops_(callsBeforeDrops(graph)),
        bindings_(bindingsBeyondRecords(graph)) {}

  void write(std::span<const InputSizes> sizes) {
    json_.raw(R"({"format":)").string(kFormat).raw(R"(,"version":)").integer(kVersion);
    flag("has_lifetimes", graph_.hasLifetimes);
    if (graph_.oldGradients != OldGradients::None) key("old_gradients").string(name(graph_.oldGradients));
    writeTarget(key("target"), graph_);
    section("sizes", sizes.empty() ? graph_.defaultSizes : sizes, &Writer::inputSizes);
    section("warnings", graph_.warnings, &Writer::textWithPaths);
    if (!graph_.remarks.empty()) section("remarks", graph_.remarks, &Writer::remark);
    section("definitions", definitions(), &Writer::definition);
    section("preconditions", checks(), &Writer::check);
    section("layout_choices", graph_.layoutChoices, &Writer::layoutChoice);
    section("records", records_.distinct, &Writer::record);
    section("values", graph_.values, &Writer::value);
    if (!bindings_.empty()) section("data_bindings", bindings_, &Writer::dataBinding);
    section("inputs", graph_.inputs, &Writer::input);
    section("output_roles", graph_.outputRoles, &Writer::outputRole);
    section("operators", operators_.distinct, &Writer::operatorOf);
    section("modules", modules_.distinct, &Writer::text);
    section("sources", sources_.distinct, &Writer::textWithPaths);
    section("nodes", graph_.calls(), &Writer::node);
    section("blocks", graph_.blocks, &Writer::block);
    json_.raw("}\n").flush();
  }

private:
  using Definition = std::variant<const Symbol*, Printer::Definition>;
  using PlacedCheck = std::pair<int64_t, const Node*>;

  /// A list with an item on each line.
  template <class Items, class Write>
  void section(std::string_view key, const Items& items, Write write) {
    json_.raw(",\n").string(key).raw(items.empty() ? ":[" : ":[\n");
    json_.join(items, std::bind_front(write, this), ",\n").raw("]");
  }

  // Fields after the first. The last three are left out where they have their default.
  JsonWriter& key(std::string_view name) { return json_.raw(",\"").raw(name).raw("\":"); }
  void flag(std::string_view name, bool isSet) {
    if (isSet) key(name).raw("true");
  }
  void number(std::string_view name, uint32_t id) {
    if (id != kNoId) key(name).integer(id);
  }
  void optionalText(std::string_view name, std::string_view value) {
    if (!value.empty()) key(name).string(value);
  }

  void text(std::string_view value) { json_.string(value); }
  void textWithPaths(std::string_view value) { text(withoutLocalFolders(value)); }

  void numbers(std::span<const uint32_t> ids) {
    json_.raw("[").join(ids, [this](uint32_t id) { json_.integer(id); }).raw("]");
  }

  void inputSizes(const InputSizes& input) {
    auto size = [this](const InputSizes::Size& given) {
      if (const auto* name = std::get_if<std::string>(&given)) return text(*name);
      std::holds_alternative<int64_t>(given) ? json_.integer(std::get<int64_t>(given)) : json_.raw("null");
    };
    json_.raw(R"({"input":)").string(input.input).raw(R"(,"sizes":[)").join(input.sizes, size).raw("]}");
  }

  /// Names every part of every formula, so that the rest of the file holds only names and conditions on them.
  std::vector<Definition> definitions() {
    std::vector<Definition> list;
    Printer& printer = values_.printer();
    for (const SymScalar& part : partsInOrder(graph_.env, formulasOf(graph_, records_.distinct))) {
      const auto* integer = std::get_if<SymInt>(&part);
      if (const Symbol* symbol = integer ? graph_.env.asSymbol(*integer) : nullptr) list.emplace_back(symbol);
      addDefinitions(part, printer, list);
    }
    // The parts of a condition that are conditions themselves get their names only now.
    for (const SymScalar& formula : formulasOf(graph_, records_.distinct))
      if (const auto* truth = std::get_if<SymBool>(&formula); truth && !truth->isConstant())
        addDefinitions(formula, printer, list);
    return list;
  }

  static void addDefinitions(const SymScalar& formula, Printer& printer, std::vector<Definition>& list) {
    const auto known = static_cast<ptrdiff_t>(printer.definitions().size());
    printer.print(formula);
    list.insert(list.end(), printer.definitions().begin() + known, printer.definitions().end());
  }

  void definition(const Definition& entry) {
    if (const auto* named = std::get_if<Printer::Definition>(&entry)) {
      json_.raw(R"({"name":)").string(named->name).raw(R"(,"formula":)").string(named->text).raw("}");
      return;
    }
    const Symbol& symbol = *std::get<const Symbol*>(entry);
    json_.raw(R"({"name":)").string(symbol.name);
    if (symbol.range.min) key("min").integer(*symbol.range.min);
    if (symbol.range.max) key("max").integer(*symbol.range.max);
    if (symbol.example) key("example").integer(*symbol.example);
    flag("unbacked", symbol.isUnbacked);
    flag("float", symbol.isFloat);
    closeWithOrigin(symbol.origin);
  }

  void closeWithOrigin(const Origin& origin) {
    // A call that failed in a trace leaves its symbols, but no node.
    if (origin.node < graph_.callCount) number("node", origin.node);
    optionalText("reason", withoutLocalFolders(origin.reason));
    json_.raw("}");
  }

  std::vector<PlacedCheck> checks() const {
    std::vector<PlacedCheck> list;
    int64_t calls = 0;
    for (const NodeId id : graph_.top().nodes) {
      if (graph_.nodes[id].isCall()) ++calls;
      if (graph_.nodes[id].kind == Node::Kind::Check) list.emplace_back(calls, &graph_.nodes[id]);
    }
    return list;
  }

  void check(const PlacedCheck& placed) {
    json_.raw(R"({"position":)").integer(placed.first);
    key("condition");
    values_.condition(placed.second->condition());
    closeWithOrigin(placed.second->origin());
  }

  void dataBinding(const DataBinding& binding) {
    json_.raw(R"({"symbol":)").string(graph_.env.asSymbol(binding.symbol)->name);
    number("value", binding.value);
    if (binding.dim >= 0) key("dim").integer(binding.dim);
    json_.raw("}");
  }

  void layoutChoice(const Guard& choice) {
    json_.raw(R"({"condition":)");
    values_.condition(choice.condition);
    closeWithOrigin(choice.origin);
  }

  void record(const Record* record) {
    const auto* tensor = std::get_if<TensorRecord>(record);
    if (const auto* type = std::get_if<TypeRecord>(record)) {
      json_.raw(R"({"item":)").string(name(type->dtype));
      if (type->sizes)
        key("sizes").raw("[").join(*type->sizes, [this](SymInt size) { values_.formula(size); }).raw("]");
      flag("sequence", type->isSequence);
      flag("optional", type->isOptional);
    } else if (!tensor) {
      json_.raw(R"({"scalar":)");
      values_.argument(Arg::ofScalar(std::get<SymScalar>(*record)));
    } else {
      values_.openTensor(tensor->meta, tensor->device, std::nullopt);
      flag("wrapped_number", tensor->meta.isWrappedNumber);
      if (!tensor->meta.hasExactUnitStrides.isTrue()) {
        key("exact_unit_strides");
        values_.condition(tensor->meta.hasExactUnitStrides);
      }
    }
    json_.raw("}");
  }

  void value(const Value& value) {
    checkInterruption();
    json_.raw(R"({"name":)").string(value.name);
    number("record", records_.numbers[&value - graph_.values.data()]);
    number("dropped_at", callsBeforeDrops_[&value - graph_.values.data()]);
    if (value.mark) key("mark").string(name(*value.mark));
    json_.raw("}");
  }

  void input(const Input& input) {
    json_.raw(R"({"value":)").integer(input.value);
    key("kind").string(name(input.kind));
    optionalText("target", input.target);
    number("storage", input.storage);
    if (input.storageBytes > 0) key("nbytes").integer(input.storageBytes);
    if (!input.elements.empty()) arguments("elements", input.elements);
    flag("packed", input.isPacked);
    flag("transient", !input.isPersistent);
    if (!input.otherTargets.empty())
      key("other_targets")
          .raw("[")
          .join(input.otherTargets, [this](const std::string& target) { json_.string(target); })
          .raw("]");
    json_.raw("}");
  }

  void remark(const Remark& remark) {
    json_.raw(R"({"kind":)").string(name(remark.kind));
    key("text").string(withoutLocalFolders(remark.text)).raw("}");
  }

  void outputRole(const OutputRole& role) {
    json_.raw(R"({"kind":)").string(role.kind);
    optionalText("target", role.target);
    json_.raw("}");
  }

  void operatorOf(const Node* node) {
    json_.raw(R"({"name":)").string(node->op);
    key("parameters").raw("[");
    json_.join(llvm::seq<size_t>(0, node->args.size()), [&](size_t i) { text(node->argName(i)); }).raw("]}");
  }

  void node(const Node& node) {
    checkInterruption();
    const size_t id = &node - graph_.nodes.data();
    json_.raw(R"({"op":)").integer(operators_.numbers[id]);
    arguments("args", node.args);
    auto output = [this](const Arg& arg) { arg.isNone() ? json_.raw("null") : json_.integer(arg.value()); };
    key("out").raw("[").join(node.outputs, output).raw("]");
    if (node.name != graph_.usualName(node.outputs)) key("name").string(node.name);
    number("module", modules_.numbers[id]);
    number("source", sources_.numbers[id]);
    flag("grad", node.isGradEnabled);
    if (node.cpuAutocast) key("cpu_autocast").string(name(*node.cpuAutocast));
    if (node.cudaAutocast) key("cuda_autocast").string(name(*node.cudaAutocast));
    if (node.defaultDType != DType::Float32) key("default_dtype").string(name(node.defaultDType));
    if (node.castCache != 0) number("cast_cache", node.castCache);
    if (node.phase != Phase::Forward) key("phase").string(name(node.phase));
    if (node.stream != 0) key("stream").integer(node.stream);
    json_.raw("}");
  }

  void block(const Block& block) {
    json_.raw(R"({"inputs":)");
    numbers(block.inputs);
    key("nodes");
    numbers(block.calls);
    arguments("outputs", block.outputs);
    json_.raw("}");
  }

  void arguments(std::string_view name, std::span<const Arg> args) {
    key(name);
    argument(Arg::ofList(args));
  }

  void argument(const Arg& arg) {
    switch (arg.kind()) {
    case Arg::Kind::Value: json_.raw(R"({"value":)").integer(arg.value()).raw("}"); return;
    case Arg::Kind::Graph: json_.raw(R"({"graph":)").integer(arg.graph()).raw("}"); return;
    case Arg::Kind::List: json_.raw("[").join(arg.list(), [this](const Arg& item) { argument(item); }).raw("]"); return;
    default: values_.argument(arg);
    }
  }

  const Graph& graph_;
  JsonWriter json_;
  ValueWriter values_;
  Table<const Node*> operators_;
  Table<std::string_view> modules_, sources_;
  Table<const Record*> records_;
  std::vector<uint32_t> callsBeforeDrops_;
  std::vector<DataBinding> bindings_;
};

}  // namespace
}  // namespace saved

std::string savedGraphText(const Graph& graph, std::span<const InputSizes> sizes) {
  verifyGraph(graph);
  std::string text;
  saved::Writer(graph, [&](std::string_view part) { text += part; }).write(sizes);
  if (text.size() > saved::kMostBytes) throw InputError("the graph takes more than 1 GiB, too much for a saved graph");
  return text;
}

void saveGraph(const Graph& graph, const std::string& path, std::span<const InputSizes> sizes) {
  try {
    const std::string text = savedGraphText(graph, sizes);
    writeFileAtomically(path, [&](const Sink& write) {
      write(text);
      checkInterruptionNow();
    });
  } catch (const InputError& error) {
    throw InputError(path + ": " + error.what());
  }
}

}  // namespace metatrace
