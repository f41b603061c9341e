#include "metatrace/graph/tracer.h"

#include "control/control.h"
#include "metatrace/graph/graph_builder.h"
#include "metatrace/tensor/modes.h"
#include "metatrace/tensor/strides.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringMap.h>

namespace metatrace {

const MetaTensor& Traced::tensor() const { return Arg::ofResult(result_).tensor(); }

SymScalar Traced::scalar() const { return Arg::ofResult(result_).scalar(); }

Operand list(std::vector<Operand> items) {
  Operand result(std::nullopt);
  result.arg_ = Arg::ofList({});
  result.items_ = std::move(items);
  return result;
}

Operand named(std::string name, Operand value) {
  value.name_ = std::move(name);
  return value;
}

class Tracer::State {
public:
  explicit State(const RuleTable& rules)
      : inference_{nullptr, ShapeEnv(), {}, {}, {}, {}}, builder_(rules, inference_.env), graph_(builder_.graph()),
        interpreter_(graph_, inference_) {}

  ShapeEnv& env() { return inference_.env; }
  Modes& modes() { return modes_; }
  ArgArena& arena() { return graph_.arena; }

  void setLocation(Location location) { location_ = {arena().save(location.module), arena().save(location.source)}; }

  Traced addInput(std::string_view name, const TensorRecord& record, Input::Kind kind) {
    if (depth_ > 0) throw InputError("an input cannot be declared inside a subgraph");
    const MetaTensor tensor = MetaTensor::strided(env(), record.meta, record.device);
    const ValueId id = builder_.addInput(name);
    graph_.inputs.back().kind = kind;
    if (kind != Input::Kind::User) graph_.inputs.back().target = graph_.values[id].name;
    return define(id, tensor);
  }

  Arg encode(const Operand& operand) {
    if (operand.arg_.kind() == Arg::Kind::String) return Arg(arena().save(operand.text_));
    if (operand.arg_.kind() == Arg::Kind::Value) return reference(operand.arg_.value());
    if (!operand.arg_.isList()) return operand.arg_;
    const std::span<Arg> items = arena().allocate(operand.items_.size());
    for (size_t i = 0; i < items.size(); ++i) items[i] = encode(operand.items_[i]);
    return Arg::ofList(items);
  }

  std::vector<NamedArg> encode(const std::vector<Operand>& operands) {
    std::vector<NamedArg> args;
    args.reserve(operands.size());
    for (const Operand& operand : operands) args.push_back({operand.name_, encode(operand)});
    return args;
  }

  std::vector<Arg> references(const std::vector<Traced>& values) const {
    std::vector<Arg> args;
    args.reserve(values.size());
    for (const Traced& value : values) args.push_back(reference(value.id()));
    return args;
  }

  SymBool truthOf(const Arg& predicate) { return truthOfPredicate(env(), interpreter_.operand(predicate)); }

  std::vector<Traced> call(std::string_view op, std::span<const NamedArg> args, std::optional<size_t> count = {}) {
    keepGuards();
    const NodeId id = builder_.addNode(op, args, {}, location_);
    std::vector<Inferred> results;
    {
      auto undo = llvm::make_scope_exit([&] { removeLastNode(); });
      results = infer(id, count);
      undo.release();
    }

    const std::span<Arg> outputs = arena().allocate(results.size());
    std::vector<Traced> traced;
    for (size_t i = 0; i < results.size(); ++i) {
      outputs[i] = Arg::ofValue(builder_.addValue(freshName(op)));
      traced.push_back(define(outputs[i].value(), std::move(results[i].result)));
    }
    graph_.nodes[id].outputs = outputs;
    if (!outputs.empty()) graph_.nodes[id].name = graph_.values[outputs[0].value()].name;
    return traced;
  }

  /// The node that takes the subgraph runs it again, so what is learned here is forgotten, bar what the frontend
  /// itself required or decided.
  Arg traceBlock(const Body& body, const std::vector<Traced>& operands, SymBool premise = true) {
    keepGuards();
    if (env().prove(premise) == Truth::False) premise = true;
    std::vector<Arg> outputs;
    std::vector<Guard> frontendGuards;
    const BlockId block = builder_.beginBlock();
    {
      const FactScope scope(env(), premise);
      const size_t firstGuard = env().guards().size();
      const Interpreter::Changes changes = interpreter_.changes();
      ++depth_;
      const auto close = llvm::make_scope_exit([&] {
        --depth_;
        interpreter_.changes() = changes;
        builder_.endBlock(outputs);
      });
      std::vector<Traced> inputs;
      inputs.reserve(operands.size());
      for (const Traced& operand : operands)
        inputs.push_back(define(builder_.addInput(freshName("operand")), operand.result()));
      outputs = references(body(inputs));
      for (const Guard& guard : llvm::drop_begin(env().guards(), firstGuard))
        if (guard.origin.node == Origin::kNoNode) frontendGuards.push_back(guard);
    }
    for (const Guard& guard : frontendGuards) env().require((!premise) | guard.condition, guard.origin.reason);
    return Arg::ofGraph(block);
  }

  std::vector<Traced> region(std::string_view op, std::vector<NamedArg> args, const Modes& modes, const Body& body,
                             const std::vector<Traced>& operands) {
    const std::vector<Arg> values = references(operands);
    {
      const auto restore = llvm::make_scope_exit([this, earlier = modes_] { modes_ = earlier; });
      modes_ = modes;
      args.push_back({{}, traceBlock(body, operands)});
    }
    for (const Arg& value : values) args.push_back({{}, value});
    return call(op, args);
  }

  std::shared_ptr<const Graph> finish(const std::vector<Traced>& outputs) {
    if (depth_ > 0) throw InputError("a trace cannot finish inside a subgraph");
    keepGuards();
    return builder_.finish(references(outputs));
  }

private:
  Arg reference(ValueId id) const {
    if (id >= graph_.values.size() || builder_.find(graph_.values[id].name) != id)
      throw InputError("a value is used outside its graph: pass it to the subgraph as an operand");
    return Arg::ofValue(id);
  }

  std::vector<Inferred> infer(NodeId id, std::optional<size_t> count) {
    const Node& node = graph_.nodes[id];
    if (!node.schema) throw Unsupported(fmt::format("there is no rule for {} with these arguments", node.op));
    const ModeScope scope(modes_);
    env().setCurrentNode(id);
    const auto reset = llvm::make_scope_exit([this] { env().setCurrentNode(Origin::kNoNode); });
    FactScope untilDone(env(), true);  // A call that fails leaves no guards.
    std::vector<Inferred> results;
    interpreter_.infer(node, results);
    if (count && results.size() != *count)
      throw InputError(fmt::format("{} has {} results here: use callAll", node.op, results.size()));
    untilDone.commit();
    return results;
  }

  void removeLastNode() {
    const auto id = static_cast<NodeId>(graph_.nodes.size() - 1);
    graph_.nodes.pop_back();
    for (Block& block : graph_.blocks)
      if (!block.nodes.empty() && block.nodes.back() == id) block.nodes.pop_back();
  }

  Traced define(ValueId id, Result result) {
    inference_.values.resize(graph_.values.size());
    const Inferred& value = inference_.values[id] = {result, Inferred::Status::Exact};
    if (const MetaTensor* tensor = value.tensor())
      graph_.values[id].record = builder_.addRecord(TensorRecord{tensor->meta(), tensor->device()});
    else if (const std::optional<SymScalar> scalar = value.scalar())
      graph_.values[id].record = builder_.addRecord(*scalar);
    return {id, std::move(result)};
  }

  /// `add`, `add_1`, ... for `aten.add.Tensor`.
  std::string freshName(std::string_view op) {
    const auto [space, rest] = llvm::StringRef(op).split('.');
    const std::string stem = (rest.empty() ? space : rest.split('.').first).str();
    for (unsigned& uses = uses_[stem];;) {
      std::string name = uses == 0 ? stem : fmt::format("{}_{}", stem, uses);
      ++uses;
      if (!builder_.find(name)) return name;
    }
  }

  /// Formulas in later arguments may have been simplified under the guards so far, so the graph keeps those. A rule
  /// finds its guards on data again by itself.
  void keepGuards() {
    if (depth_ > 0) return;
    for (const Guard& guard : llvm::drop_begin(env().guards(), keptGuards_))
      if (guard.origin.node == Origin::kNoNode || !env().dependsOnData(guard.condition))
        graph_.preconditions.push_back({guard.condition, guard.origin, graph_.top().nodes.size()});
    keptGuards_ = env().guards().size();
  }

  Inference inference_;
  GraphBuilder builder_;
  Graph& graph_;
  Interpreter interpreter_;
  Modes modes_{.isGradEnabled = false};
  Location location_;
  llvm::StringMap<unsigned> uses_;
  size_t keptGuards_ = 0;
  int depth_ = 0;
};

Tracer::Tracer(const RuleTable& rules) : state_(std::make_unique<State>(rules)) {}

Tracer::~Tracer() = default;

ShapeEnv& Tracer::env() { return state_->env(); }

Traced Tracer::input(std::string_view name, const TensorRecord& record, Input::Kind kind) {
  return state_->addInput(name, record, kind);
}

Traced Tracer::input(std::string_view name, const Dims& sizes, DType dtype, Device device) {
  return input(name, {{dtype, sizes, contiguousStrides(sizes)}, device}, Input::Kind::User);
}

Traced Tracer::weight(std::string_view name, const Dims& sizes, DType dtype, Device device) {
  const TensorMeta meta{
      .dtype = dtype, .sizes = sizes, .strides = contiguousStrides(sizes), .requiresGrad = isInexact(dtype)};
  return input(name, {meta, device}, Input::Kind::Parameter);
}

void Tracer::setLocation(Location location) { state_->setLocation(location); }

Traced Tracer::call(std::string_view op, const std::vector<Operand>& args) {
  return state_->call(op, state_->encode(args), 1).front();
}

std::vector<Traced> Tracer::callAll(std::string_view op, const std::vector<Operand>& args) {
  return state_->call(op, state_->encode(args));
}

std::vector<Traced> Tracer::cond(const Operand& predicate, const Body& whenTrue, const Body& whenFalse,
                                 const std::vector<Traced>& operands) {
  const Arg condition = state_->encode(predicate);
  const Arg values = Arg::ofList(state_->arena().save(state_->references(operands)));
  const SymBool truth = state_->truthOf(condition);
  const Arg first = state_->traceBlock(whenTrue, operands, truth);
  const Arg second = state_->traceBlock(whenFalse, operands, !truth);
  return state_->call("higher_order.cond", {{{{}, condition}, {{}, first}, {{}, second}, {{}, values}}});
}

std::vector<Traced> Tracer::withGradEnabled(bool isEnabled, const Body& body, const std::vector<Traced>& operands) {
  Modes modes = state_->modes();
  modes.isGradEnabled = isEnabled;
  return state_->region("higher_order.wrap_with_set_grad_enabled", state_->encode(std::vector<Operand>{isEnabled}),
                        modes, body, operands);
}

std::vector<Traced> Tracer::withAutocast(DeviceType device, DType dtype, const Body& body,
                                         const std::vector<Traced>& operands) {
  const std::string name = toString(Device{device});
  const std::vector<Operand> args{name, dtype, true, std::nullopt};
  return state_->region("higher_order.wrap_with_autocast", state_->encode(args),
                        withAutocastOn(state_->modes(), name, dtype, true), body, operands);
}

std::shared_ptr<const Graph> Tracer::finish(const std::vector<Traced>& outputs) { return state_->finish(outputs); }

}  // namespace metatrace
