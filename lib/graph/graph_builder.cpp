#include "metatrace/graph/graph_builder.h"

#include "control/control.h"
#include "diagnostics.h"
#include "metatrace/support/interruption.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

namespace metatrace {
namespace {

/// Binds each unbacked symbol to the first value whose record has it as a bare size.
void bindDataSymbols(Graph& graph) {
  if (llvm::none_of(graph.env.symbols(), [](const Symbol& symbol) { return symbol.isUnbacked; })) return;
  llvm::DenseSet<const Symbol*> bound;
  for (ValueId value = 0; value < graph.values.size(); ++value) {
    auto consider = [&](SymInt size, int64_t dim) {
      const Symbol* symbol = graph.env.asSymbol(size);
      if (symbol && symbol->isUnbacked && bound.insert(symbol).second) graph.dataBindings.push_back({size, value, dim});
    };
    const Record* record = graph.recordOf(value);
    if (const auto* tensor = std::get_if<TensorRecord>(record))
      for (const auto& size : llvm::enumerate(tensor->meta.sizes)) consider(size.value(), size.index());
    if (const auto* integer = std::get_if<SymInt>(std::get_if<SymScalar>(record))) consider(*integer, -1);
  }
}

}  // namespace

struct GraphBuilder::State {
  struct OpenBlock {
    BlockId id;
    llvm::DenseMap<llvm::StringRef, ValueId> names = llvm::DenseMap<llvm::StringRef, ValueId>();
  };

  /// A control operator's last parameter collects the arguments that remain, unless it is given by name.
  std::span<const NamedArg> packOperands(const ControlOperator& control, std::span<const NamedArg> args) {
    const size_t fixed = control.schema.parameters().size() - 1;
    auto isPacked = [&](const NamedArg& arg) {
      return arg.name == control.schema.parameters().back().name && arg.value.isList();
    };
    if (args.size() < fixed || llvm::any_of(args, isPacked)) return args;
    const std::span<Arg> operands = graph->arena.allocate(args.size() - fixed);
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = args[fixed + i].value;
    packed.assign(args.begin(), args.begin() + static_cast<ptrdiff_t>(fixed));
    packed.push_back({{}, Arg::ofList(operands)});
    return packed;
  }

  /// What follows an operator's name is its arguments, unless the control operator's own are given by name.
  std::span<const NamedArg> packCall(const ControlOperator& control, std::span<const NamedArg> args) {
    const size_t fixed = control.schema.parameters().size() - 2;
    if (args.size() < fixed || !args.front().name.empty()) return args;
    ArgArena& arena = graph->arena;
    llvm::SmallVector<Arg, 8> positional;
    llvm::SmallVector<Arg, 8> named;
    for (const auto& [name, value] : args.subspan(fixed)) {
      if (name.empty())
        positional.push_back(value);
      else
        named.push_back(Arg::ofList(arena.save({{Arg(arena.save(name)), value}})));
    }
    packed.assign(args.begin(), args.begin() + static_cast<ptrdiff_t>(fixed));
    packed.push_back({{}, Arg::ofList(arena.save(positional))});
    packed.push_back({{}, Arg::ofList(arena.save(named))});
    return packed;
  }

  void bindArguments(Node& node, std::span<const NamedArg> args) const {
    const std::span<Arg> bound = graph->arena.allocate(node.schema->parameters().size());
    try {
      node.schema->bind(args, bound);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", describeNode(node), error.what()));
    }
    node.args = bound;
  }

  void keepArguments(Node& node, std::span<const NamedArg> args) const {
    const std::span<Arg> values = graph->arena.allocate(args.size());
    const std::span<Arg> names = graph->arena.allocate(args.size());
    for (size_t i = 0; i < args.size(); ++i) {
      values[i] = args[i].value;
      names[i] = Arg(graph->arena.save(args[i].name));
    }
    node.args = values;
    node.argNames = names;
  }

  const RuleTable& rules;
  std::shared_ptr<Graph> graph;
  std::vector<OpenBlock> open = {};
  std::vector<NamedArg> packed = {};
};

GraphBuilder::GraphBuilder(const RuleTable& rules, ShapeEnv env) : state_(new State{rules, std::make_shared<Graph>()}) {
  graph().env = std::move(env);
  beginBlock();
}

GraphBuilder::~GraphBuilder() = default;

Graph& GraphBuilder::graph() { return *state_->graph; }

BlockId GraphBuilder::beginBlock() {
  if (state_->open.size() > kDeepestSubgraph) throw InputError("subgraphs are nested more than 64 deep");
  state_->open.push_back({static_cast<BlockId>(graph().blocks.size())});
  graph().blocks.emplace_back();
  return state_->open.back().id;
}

void GraphBuilder::endBlock(std::vector<Arg> outputs) {
  graph().blocks[state_->open.back().id].outputs = std::move(outputs);
  state_->open.pop_back();
}

ValueId GraphBuilder::addValue(std::string_view name) {
  const auto value = static_cast<ValueId>(graph().values.size());
  name = graph().arena.save(name);
  if (!state_->open.back().names.try_emplace(name, value).second)
    throw InputError(fmt::format("two values are named {}", name));
  graph().values.push_back({name});
  return value;
}

ValueId GraphBuilder::addInput(std::string_view name) {
  const ValueId value = addValue(name);
  graph().blocks[state_->open.back().id].inputs.push_back(value);
  if (state_->open.size() == 1) graph().inputs.push_back({value});
  return value;
}

std::optional<ValueId> GraphBuilder::find(std::string_view name) const {
  const auto& names = state_->open.back().names;
  const auto found = names.find(name);
  return found == names.end() ? std::nullopt : std::optional(found->second);
}

const Schema* GraphBuilder::findSchema(std::string_view op) const {
  if (const Rule* rule = state_->rules.find(op)) return &rule->schema;
  const ControlOperator* control = findControlOperator(op);
  return control ? &control->schema : nullptr;
}

NodeId GraphBuilder::addNode(std::string_view op, std::span<const NamedArg> args, std::span<const Arg> outputs,
                             Location location, std::string_view name) {
  checkInterruption();
  Graph& built = graph();
  if (built.nodes.size() == kMostNodes) throw InputError("the graph has more than 2,000,000 nodes");
  Node node{.op = op, .name = name, .location = location, .outputs = built.arena.save(outputs)};
  const std::string_view usual = built.usualName(outputs);
  node.name = name.empty() || name == usual ? usual : built.arena.save(name);

  const Rule* rule = state_->rules.find(op);
  const ControlOperator* control = rule ? nullptr : findControlOperator(op);
  const Schema* schema = rule ? &rule->schema : control ? &control->schema : nullptr;
  const auto passing = control ? control->arguments : ControlOperator::Arguments::Fixed;
  std::span<const NamedArg> given = args;
  if (passing == ControlOperator::Arguments::Variadic) given = state_->packOperands(*control, args);
  if (passing == ControlOperator::Arguments::Call) given = state_->packCall(*control, args);
  auto isDeclared = [&](const NamedArg& arg) { return arg.name.empty() || schema->find(arg.name); };
  if (schema && llvm::all_of(passing == ControlOperator::Arguments::Call ? given : args, isDeclared)) {
    node.op = rule ? rule->name : control->name;
    node.rule = rule;
    node.control = control;
    node.schema = schema;
    state_->bindArguments(node, given);
    if (passing == ControlOperator::Arguments::Call) node.rule = state_->rules.find(node.args.last(3)[0].string());
  } else {
    node.op = built.arena.save(op);
    state_->keepArguments(node, args);
  }

  const auto id = static_cast<NodeId>(built.nodes.size());
  built.nodes.push_back(node);
  built.blocks[state_->open.back().id].nodes.push_back(id);
  return id;
}

uint32_t GraphBuilder::addRecord(Record record) {
  graph().records.push_back(std::move(record));
  return graph().records.size() - 1;
}

std::shared_ptr<const Graph> GraphBuilder::finish(std::vector<Arg> outputs) {
  endBlock(std::move(outputs));
  bindDataSymbols(graph());
  return std::move(state_->graph);
}

}  // namespace metatrace
