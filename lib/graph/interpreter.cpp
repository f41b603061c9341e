#include "interpreter.h"

#include "call_cache.h"
#include "diagnostics.h"
#include "metatrace/graph/subgraphs.h"
#include "metatrace/support/interruption.h"
#include "node_call.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

namespace metatrace {
namespace {

using Status = Inferred::Status;

bool isReturned(const Parameter& parameter, const Schema& schema) {
  const std::vector<Parameter> results = schema.results();
  return results.size() == 1 && results[0].isMutated && results[0].aliasSet == parameter.aliasSet;
}

}  // namespace

Interpreter::Interpreter(const Graph& graph, Inference& inference, CallCache* cache)
    : graph_(graph), inference_(inference), cache_(cache), substitution_(std::in_place, inference.env) {}

void Interpreter::bind(SymInt symbol, SymInt value) {
  substitution_->bind(symbol, value);
  inference_.bindings.emplace_back(symbol, value);
  if (cache_) cache_->forget();
}

Result Interpreter::instantiate(const Record& record) {
  if (const auto* tensor = std::get_if<TensorRecord>(&record))
    return MetaTensor::strided(env(), instantiate(tensor->meta), tensor->device);
  const auto* type = std::get_if<TypeRecord>(&record);
  if (!type) return resultOf(substitution()(std::get<SymScalar>(record)));
  if (!type->isSequence && !type->isOptional) {
    if (!type->sizes) throw Unsupported("the record gives no rank");
    Dims sizes;
    for (const SymInt size : *type->sizes)
      sizes.push_back(size.isSameAs(Container::kVaries)
                          ? env().newUnbacked({.min = 0}, "a size that the model leaves open")
                          : substitution()(size));
    return MetaTensor::contiguous(env(), sizes, type->dtype);
  }

  Container container{type->dtype, type->isSequence, type->isOptional};
  if (type->isOptional) container.isPresent = env().newUnbacked({0, 1}, "whether an optional input is present") == 1;
  const SymInt length = type->isSequence ? env().newUnbacked({.min = 0}, "the length of an input sequence") : 1;
  container.runs = {{length, type->sizes}};
  if (type->sizes)
    for (SymInt& size : *container.runs[0].sizes) size = substitution()(size);
  return shareContainer(env(), std::move(container));
}

/// The tensors that a rule writes to are its first results, in order.
void Interpreter::noteChanges(const Schema& schema) {
  llvm::SmallVector<Change, 2> changed;
  size_t next = 0;
  for (size_t i = 0; i < args_.size() && next < results_.size(); ++i) {
    const Parameter& parameter = schema.parameters()[i];
    if (!parameter.isMutated || !args_[i].isTensor()) continue;
    const MetaTensor& before = args_[i].tensor();
    const auto* after = std::get_if<MetaTensor>(&results_[next++]);
    if (!after || after->isSameAs(before)) continue;
    // `set_` returns its operand on another storage.
    if (after->sharesStorageWith(before) || isReturned(parameter, schema)) changed.push_back({before, *after});
  }
  for (const Change& change : changed) {
    changes_[change.before.identity()] = change;
    if (inference_.calls) inference_.calls->noteChange(change);
  }
}

Arg Interpreter::resolve(const Arg& arg) {
  switch (arg.kind()) {
  case Arg::Kind::Value: {
    const Inferred& value = inference_.values[arg.value()];
    if (!value.isKnown()) missing_ = &value;
    return value.tensor() ? Arg(&current(*value.tensor())) : Arg::ofResult(value.result);
  }
  case Arg::Kind::List: {
    const std::span<Arg> items = lists_.allocate(arg.list().size());
    for (size_t i = 0; i < items.size(); ++i) items[i] = resolve(arg.list()[i]);
    return Arg::ofList(items);
  }
  case Arg::Kind::Int: return Arg(substitution()(arg.symInt()));
  case Arg::Kind::Bool: return arg.symBool().isConstant() ? arg : Arg(substitution()(arg.symBool()));
  case Arg::Kind::Float: return arg.symFloat().node() ? Arg(substitution()(arg.symFloat())) : arg;
  default: return arg;
  }
}

Inferred Interpreter::operand(const Arg& arg) {
  if (arg.kind() == Arg::Kind::Value) {
    Inferred value = inference_.values[arg.value()];
    if (value.tensor()) value.result = MetaTensor(current(*value.tensor()));
    return value;
  }
  if (arg.kind() == Arg::Kind::Complex) return {arg.complex(), Status::Exact};
  return {arg.isNumber() ? resultOf(substitution()(arg.scalar())) : Result(), Status::Exact};
}

Arg Interpreter::known(const Arg& arg) {
  missing_ = nullptr;
  const Arg resolved = resolve(arg);
  if (missing_) throw UnknownOperand(*missing_);
  return resolved;
}

void Interpreter::apply(const Node& node, const Rule& rule, std::span<const Arg> args, std::vector<Result>& results) {
  if (!inference_.calls) return applyRule(rule, env(), args, results);
  inference_.calls->apply(&node - graph_.nodes.data(), rule, env(), args, results);
}

/// An operand or a result that is not known is None there.
void Interpreter::logRegion(const Node& node, std::span<const Inferred> results) {
  args_.clear();
  for (const Arg& arg : node.args) args_.push_back(resolve(arg));
  results_.clear();
  for (const Inferred& value : results) results_.push_back(value.result);
  inference_.calls->add(&node - graph_.nodes.data(), *node.rule, args_, results_);
}

void Interpreter::infer(const Node& node, std::vector<Inferred>& results) {
  missing_ = nullptr;
  try {
    if (node.isRegion()) {
      results = NodeCall(*this, node).run();
      if (inference_.calls && node.rule->hasCounts()) logRegion(node, results);
      missing_ = nullptr;
      return;
    }
    lists_.clear();
    args_.clear();
    for (const Arg& arg : node.args) args_.push_back(resolve(arg));
    if (missing_) return;
    results_.clear();
    apply(node, *node.rule, args_, results_);
    noteChanges(*node.schema);
    for (Result& result : results_) results.push_back({std::move(result), Status::Exact});
  } catch (const UnknownOperand& operand) {
    missing_ = operand.value;
  } catch (const NodeError&) {
    throw;
  } catch (const ShapeError& error) {
    throw NodeError(describeFailure(graph_, inference_, node, error.what()));
  } catch (const InputError& error) {
    if (node.isRegion()) throw;
    throw malformedNode(node, error.what());
  }
}

bool Interpreter::usesChangedTensor(const Node& node) const {
  bool isChanged = false;
  if (!changes_.empty())
    forEachValue(node.args, [&](ValueId value) {
      const MetaTensor* tensor = inference_.values[value].tensor();
      isChanged |= tensor && changes_.count(tensor->identity()) != 0;
    });
  return isChanged;
}

void Interpreter::run(NodeId id) {
  if (id % 64 == 0) checkInterruption();  // A replay is too short for one each.
  const Node& node = graph_.nodes[id];
  if (!cache_ || node.isRegion() || usesChangedTensor(node)) {
    runAfresh(id);
  } else if (!cache_->replay(node)) {
    const std::pair before(fallBacks_, changes_.size());
    runAfresh(id);
    if (before == std::pair(fallBacks_, changes_.size())) cache_->remember(node);
  }
  if (!graph_.dataBindings.empty()) bindData(node);
}

void Interpreter::runAfresh(NodeId id) {
  checkInterruption();
  const Node& node = graph_.nodes[id];
  const uint32_t enclosing = env().setCurrentNode(id);
  try {
    if (!node.schema)
      throw Unsupported(fmt::format("there is no rule for {}{}", node.op,
                                    RuleTable::builtin().find(node.op) ? " with these arguments" : ""));
    std::vector<Inferred> nested;  // A subgraph's nodes use the scratch space themselves.
    std::vector<Inferred>& results = node.isRegion() ? nested : outputs_;
    results.clear();
    infer(node, results);
    if (missing_)
      fallBack(node, missing_->gap);
    else
      store(node, results);
  } catch (const Unsupported& error) {
    fallBack(node, addGap(id, node.schema ? fmt::format("{}: {}", node.op, error.what()) : error.what()));
    const auto* unranked = dynamic_cast<const UnknownRank*>(&error);
    if (unranked && !node.outputs.empty() && !node.outputs[0].isNone())
      inference_.values[node.outputs[0].value()].unrankedDType = unranked->dtype;
  }
  env().setCurrentNode(enclosing);
}

void Interpreter::store(const Node& node, std::vector<Inferred>& results) {
  if (!node.takes(results.size())) {
    const std::string reason =
        fmt::format("it gives {} results, but the graph takes {}", results.size(), node.outputs.size());
    throw NodeError(describeFailure(graph_, inference_, node, reason));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.outputs[i].isNone()) continue;
    Inferred& value = inference_.values[node.outputs[i].value()];
    if (results[i].status == Status::Unknown) {
      useRecord(node.outputs[i].value(), results[i].gap);
      if (results[i].gap != kNoId) value.unrankedDType = results[i].unrankedDType;
    } else {
      value = std::move(results[i]);
    }
  }
}

uint32_t Interpreter::addGap(NodeId id, std::string reason) {
  std::vector<Gap>& gaps = inference_.gaps;
  if (loopDepth_ > 0)
    if (const auto same = llvm::find_if(gaps, [&](const Gap& gap) { return gap.node == id; }); same != gaps.end())
      return same - gaps.begin();
  gaps.push_back({id, std::move(reason)});
  return gaps.size() - 1;
}

Inferred Interpreter::unknownResult(const Node& node, std::string_view reason) {
  ++fallBacks_;
  return {{}, Status::Unknown, addGap(&node - graph_.nodes.data(), fmt::format("{}: {}", node.op, reason))};
}

void Interpreter::forgetElements(const Node& node) {
  if (graph_.hasPureCalls || (node.rule && !node.isRegion() && !node.rule->writesData)) return;
  forEachValue(node.args, [&](ValueId value) {
    if (const MetaTensor* tensor = inference_.values[value].tensor()) tensor->storage()->noteWrite();
  });
}

void Interpreter::fallBack(const Node& node, uint32_t gap) {
  ++fallBacks_;
  if (inference_.calls) inference_.calls->set(&node - graph_.nodes.data(), nullptr);
  forgetElements(node);
  forEachValue(node.outputs, [&](ValueId value) { useRecord(value, gap); });
}

void Interpreter::useRecord(ValueId value, uint32_t gap) {
  inference_.values[value] = {{}, Status::Unknown, gap};
  try {
    if (const Record* record = graph_.recordOf(value))
      inference_.values[value] = {instantiate(*record), Status::Recorded, gap};
  } catch (const Error&) {
    return;  // The record has no meaning at these sizes, so the value stays unknown.
  }
}

void Interpreter::bindData(const Node& node) {
  forEachValue(node.outputs, [&](ValueId id) {
    const Inferred& value = inference_.values[id];
    auto isEarlier = [](const DataBinding& binding, ValueId other) { return binding.value < other; };
    for (auto binding = llvm::lower_bound(graph_.dataBindings, id, isEarlier);
         binding != graph_.dataBindings.end() && binding->value == id; ++binding) {
      const auto* integer = std::get_if<SymInt>(&value.result);
      if (binding->dim < 0 && integer) bind(binding->symbol, *integer);
      if (const auto* truth = std::get_if<SymBool>(&value.result); binding->dim < 0 && truth)
        bind(binding->symbol, asInt(*truth));
      if (binding->dim >= 0 && value.tensor() && binding->dim < value.tensor()->rank())
        bind(binding->symbol, value.tensor()->size(binding->dim));
    }
  });
}

std::vector<Inferred> Interpreter::runBlock(BlockId id, std::span<const Inferred> operands) {
  const Block& block = graph_.blocks[id];
  if (operands.size() != block.inputs.size())
    throw InputError(
        fmt::format("a subgraph with {} inputs is given {} operands", block.inputs.size(), operands.size()));
  for (size_t i = 0; i < operands.size(); ++i) inference_.values[block.inputs[i]] = operands[i];
  for (const NodeId node : block.nodes) run(node);
  std::vector<Inferred> outputs;
  outputs.reserve(block.outputs.size());
  for (const Arg& output : block.outputs) outputs.push_back(operand(output));
  return outputs;
}

void Interpreter::forgetSubgraphs(std::span<const Arg> args) {
  auto forget = [&](ValueId value) { inference_.values[value] = {}; };
  forEachSubgraph(args, [&](BlockId id) {
    const Block& block = graph_.blocks[id];
    inference_.blocks[id] = {};
    llvm::for_each(block.inputs, forget);
    for (const NodeId node : block.nodes) {
      forEachValue(graph_.nodes[node].outputs, forget);
      if (inference_.calls) inference_.calls->set(node, nullptr);
      forgetSubgraphs(graph_.nodes[node].args);
    }
  });
}

void Interpreter::rewind(const Node& node, size_t bindings) {
  forgetSubgraphs(node.args);
  if (inference_.bindings.size() == bindings) return;
  inference_.bindings.resize(bindings);
  if (cache_) cache_->forget();
  substitution_.emplace(env(), inference_.bindings);  // It remembers the formulas that it has rebuilt.
}

}  // namespace metatrace
