// The parts of an inference as plain tuples, from which `_graph.py` makes the public records.

#include "inference.h"
#include "metatrace/graph/node_info.h"
#include "metatrace/render/report_views.h"
#include "metatrace/symbolic/substitution.h"
#include "report_objects.h"
#include "tensor.h"

namespace metatrace::python {
namespace {

using Self = const PyInference&;
using Rows = TupleOf<TupleOf<AnyObject>>;

const Graph& graphOf(Self self) { return *self.inference.graph; }

/// Each condition's reason, and its node or None.
Rows origins(Self self, const std::vector<Guard>& guards) {
  return toTuple(guards, [&](const Guard& guard) {
    const ByName<std::optional<NodeInfo>> node{{"node", infoOf(graphOf(self), guard.origin.node)}};
    return nb::make_tuple(toText(guard.origin.reason), fieldValuesOf(node)["node"]);
  });
}

/// Reads blocks, and makes their parts with the Python classes that `types` has as attributes.
class BlockReader {
public:
  BlockReader(const Inference& inference, nb::handle types)
      : inference_(inference), graph_(*inference.graph), literals_(inference.env, inference.bindings), types_(types) {}

  nb::tuple nodes(const Block& block) {
    return toTuple(block.calls, [&](NodeId id) { return node(graph_.nodes[id]); });
  }

  nb::dict values(const Block& block) {
    nb::dict result;
    auto add = [&](ValueId id) {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      result[nameOf(id)] = value(inference_.values[id]);
    };
    for (const ValueId id : block.inputs) add(id);
    for (const NodeId id : block.nodes) forEachValue(graph_.nodes[id].outputs, add);
    return result;
  }

  nb::tuple arguments(std::span<const Arg> args) {
    return toTuple(args, [&](const Arg& arg) { return argument(arg); });
  }

private:
  nb::str nameOf(ValueId id) const { return toText(graph_.values[id].name); }

  nb::object value(const Inferred& value) {
    if (value.isKnown()) return toPython(Arg::ofResult(value.result), inference_.env);
    return types_.attr("Unknown")(toText(inference_.whyUnknown(value)));
  }

  nb::object node(const Node& node) {
    nb::dict args;
    for (size_t position = 0; position < node.args.size(); ++position) {
      const std::string_view key = node.argName(position);
      args[key.empty() ? toText(std::to_string(position)) : toText(key)] = argument(node.args[position]);
    }
    return types_.attr("Node")(toText(labelOf(node)), toText(node.op), args, arguments(node.outputs),
                               toText(node.location.module), toText(node.location.source), toText(name(node.phase)));
  }

  nb::object argument(const Arg& arg) {
    switch (arg.kind()) {
    case Arg::Kind::Value: return types_.attr("Ref")(nameOf(arg.value()));
    case Arg::Kind::Graph: {
      const Block& block = graph_.blocks[arg.graph()];
      return types_.attr("Subgraph")(toTuple(block.inputs, [&](ValueId id) { return nameOf(id); }),
                                     arguments(block.outputs), nodes(block), values(block));
    }
    case Arg::Kind::List: return arguments(arg.list());
    case Arg::Kind::Int:
    case Arg::Kind::Bool:
    case Arg::Kind::Float: return literal(arg.scalar());
    default: return toPython(arg, inference_.env);
    }
  }

  nb::object literal(const SymScalar& formula) {
    try {
      return toPython(literals_(formula), inference_.env);
    } catch (const ShapeError& error) {
      return types_.attr("Unknown")(toText(error.what()));  // In a branch that these sizes do not take.
    }
  }

  const Inference& inference_;
  const Graph& graph_;
  Substitution literals_;
  nb::handle types_;
};

/// For each value of the top block: its name, whether it is recorded, and when it was dropped or None.
Rows valueMarks(Self self) {
  const Graph& graph = graphOf(self);
  std::vector<ValueId> ids = graph.top().inputs;
  for (const NodeId id : graph.top().nodes)
    forEachValue(graph.nodes[id].outputs, [&](ValueId value) { ids.push_back(value); });
  const std::vector<uint32_t> drops = callsBeforeDrops(graph);
  return toTuple(ids, [&](ValueId id) {
    const Value& value = graph.values[id];
    return nb::make_tuple(toText(value.name), self.inference.values[id].status == Inferred::Status::Recorded,
                          drops[id] == kNoId ? nb::none() : nb::cast(drops[id]));
  });
}

Rows inputs(Self self) {
  return toTuple(graphOf(self).inputs, [&](const Input& input) {
    return nb::make_tuple(toText(graphOf(self).values[input.value].name), toText(name(input.kind)),
                          toText(input.target));
  });
}

Rows outputRoles(Self self) {
  return toTuple(graphOf(self).outputRoles,
                 [](const OutputRole& role) { return nb::make_tuple(toText(role.kind), toText(role.target)); });
}

Rows missingOperators(Self self) {
  return toTuple(self.inference.missingOperators(),
                 [](const auto& entry) { return nb::make_tuple(toText(entry.first), entry.second); });
}

}  // namespace

void bindGraphFields(nb::class_<PyInference>& type) {
  type.def("env", [](Self self) { return self.inference.env; })
      .def("layout_guards", [](Self self) { return conditionsOf(self.inference.layoutGuards(), self.inference.env); })
      .def("guard_origins", [](Self self) { return origins(self, self.inference.env.guards()); })
      .def("layout_guard_origins", [](Self self) { return origins(self, self.inference.layoutGuards()); })
      .def("inputs", inputs)
      .def("output_roles", outputRoles)
      .def("missing_operators", missingOperators)
      .def("value_marks", valueMarks)
      .def("remarks",
           [](Self self, const std::string& kind) -> TupleOf<nb::str> {
             return toTuple(graphOf(self).remarksOf(parseRemarkKind(kind).value()), toText);
           })
      .def("has_lifetimes", [](Self self) { return graphOf(self).hasLifetimes; })
      .def("warnings", [](Self self) -> TupleOf<nb::str> { return toTuple(self.inference.warnings, toText); })
      .def("nodes",
           [](Self self, nb::handle types) -> TupleOf<AnyObject> {
             return BlockReader(self.inference, types).nodes(graphOf(self).top());
           })
      .def("values",
           [](Self self, nb::handle types) -> nb::typed<nb::dict, nb::str, AnyObject> {
             return BlockReader(self.inference, types).values(graphOf(self).top());
           })
      .def("returns", [](Self self, nb::handle types) -> TupleOf<AnyObject> {
        return BlockReader(self.inference, types).arguments(graphOf(self).top().outputs);
      });
}

}  // namespace metatrace::python
