// The calls that a trace has recorded so far, for `metatrace._trace.data` to work out a tensor's elements from.

#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/format.h"
#include "rules.h"
#include "tensor.h"
#include "trace/operands.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace metatrace::python {
namespace {

/// The schemas of the normalisations do not say that they update their running statistics.
bool isWritten(const Parameter& parameter) { return parameter.isMutated || parameter.name.starts_with("running_"); }

/// It reads the graph only when it is asked, so a program that asks nothing pays nothing.
class History {
public:
  explicit History(std::shared_ptr<Recording> recording) : recording_(std::move(recording)) {}

  Recording& recording() { return *recording_; }

  /// Empty for an input.
  std::optional<NodeId> makerOf(ValueId value) {
    catchUp();
    return makers_.at(value) == kNoId ? std::nullopt : std::optional(makers_[value]);
  }

  /// The calls that write to a tensor's storage, in order.
  std::vector<NodeId> writersOf(ValueId value) {
    catchUp();
    const auto found = writers_.find(storageOf(value));
    return found == writers_.end() ? std::vector<NodeId>() : found->second;
  }

  /// The operator, its arguments as triples of name, whether it is keyword-only and value, its results' numbers,
  /// and whether it draws random numbers. The arguments are None where no rule says what the call does, or it takes a
  /// subgraph.
  AnyObject call(NodeId id, const AnyObject& constant) {
    const Node& node = graph().nodes.at(id);
    nb::object args = nb::none();
    if (node.rule && !node.isRegion()) {
      ArgArena lists;
      nb::list triples;
      for (size_t i = 0; i < node.args.size(); ++i) {
        const Parameter& parameter = node.schema->parameters()[i];
        triples.append(nb::make_tuple(toText(parameter.name), parameter.isKeywordOnly,
                                      describe(expandLoneItem(parameter, node.args[i], lists), constant)));
      }
      args = triples;
    }
    nb::list results;
    forEachValue(node.outputs, [&](ValueId value) { results.append(value); });
    const bool isRandom = node.rule && node.rule->effects.isRandom && node.rule->mayHaveEffects(node.args);
    return nb::object(nb::make_tuple(toText(node.op), args, results, isRandom));
  }

  /// Each as its name, whether it depends on data, the first call whose results show it or None, and its meaning.
  nb::typed<nb::list, AnyObject> symbolsIn(const Formula& formula) {
    catchUp();
    nb::list symbols;
    for (const SymInt found : freeSymbols(formula.value)) {
      const Symbol& symbol = *formula.env.asSymbol(found);
      const auto maker = symbolMakers_.find(found.node());
      symbols.append(nb::make_tuple(toText(symbol.name), symbol.isUnbacked,
                                    maker == symbolMakers_.end() ? nb::none() : nb::cast(maker->second),
                                    toText(symbol.origin.reason)));
    }
    return symbols;
  }

private:
  void noteSymbols(const Result& result) {
    auto note = [&](const SymScalar& formula) {
      for (const SymInt symbol : freeSymbols(formula)) symbolMakers_.try_emplace(symbol.node(), seen_);
    };
    if (const Arg arg = Arg::ofResult(result); arg.isTensor()) {
      for (const SymInt size : arg.tensor().sizes())
        if (recording_->env().dependsOnData(size)) note(size);
    } else if (arg.isNumber() && arg.kind() != Arg::Kind::Complex) {
      note(arg.scalar());
    }
  }

  const Graph& graph() { return recording_->tracer().graph(); }

  const Storage* storageOf(ValueId value) {
    const auto* tensor = std::get_if<MetaTensor>(&recording_->tracer().resultOf(value));
    return tensor ? tensor->storage().get() : nullptr;
  }

  void catchUp() {
    makers_.resize(graph().values.size(), kNoId);
    for (; seen_ < graph().callCount; ++seen_) {
      const Node& node = graph().nodes[seen_];
      forEachValue(node.outputs, [&](ValueId value) {
        makers_[value] = seen_;
        noteSymbols(recording_->tracer().resultOf(value));
      });
      for (size_t i = 0; i < node.args.size(); ++i)
        if (!node.rule || node.isRegion() || isWritten(node.schema->parameters()[i]))
          forEachValue(node.args.subspan(i, 1), [&](ValueId value) { writers_[storageOf(value)].push_back(seen_); });
    }
    writers_.erase(nullptr);
  }

  nb::object describe(const Arg& arg, nb::handle constant) {
    if (arg.kind() == Arg::Kind::Value) return nb::cast(Slot{arg.value()});
    if (!arg.isList()) return describeLiteral(arg, recording_->env(), constant);
    nb::list items;
    for (const Arg& item : arg.list()) items.append(describe(item, constant));
    return items;
  }

  std::shared_ptr<Recording> recording_;
  NodeId seen_ = 0;
  std::vector<NodeId> makers_;
  std::unordered_map<const detail::Node*, NodeId> symbolMakers_;
  std::unordered_map<const Storage*, std::vector<NodeId>> writers_;
};

}  // namespace

void bindHistory(nb::module_& module) {
  nb::class_<History>(module, "History")
      .def(nb::init<std::shared_ptr<Recording>>())
      .def("maker", &History::makerOf)
      .def("writers", &History::writersOf)
      .def("call", &History::call)
      .def("result",
           [](History& self, ValueId value) -> AnyObject {
             return toPython(Arg::ofResult(self.recording().tracer().resultOf(value)), self.recording().env());
           })
      .def("examples",
           [](History& self) {
             nb::typed<nb::dict, nb::str, nb::int_> examples;
             for (const auto& [name, size] : self.recording().examples()) examples[toText(name)] = size;
             return examples;
           })
      .def("fork", [](History& self) { return self.recording().env().fork(); })
      .def("symbols_in", &History::symbolsIn)
      .def_static("proves_given",
                  [](const ShapeEnv& env, const PySymBool& premise, const PySymBool& claim) {
                    if (env.prove(asBool(premise.value)) == Truth::False) return true;
                    const FactScope scope(env, asBool(premise.value));
                    return env.proves(asBool(claim.value));
                  })
      .def_static("imported",
                  [](ShapeEnv& env, const Formula& formula) -> AnyObject {
                    return toPython(
                        std::visit([&](auto value) -> SymScalar { return env.import(value); }, formula.value), env);
                  })
      .def("adopt", [](History& self, const std::string& formula, bool isCondition) -> AnyObject {
        const ShapeEnv& env = self.recording().env();
        return self.recording().toPython(isCondition ? SymScalar(env.parseCondition(formula)) : env.parse(formula));
      });
}

}  // namespace metatrace::python
