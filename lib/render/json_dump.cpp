// The JSON of `dump` and `check`. Their nodes and values are written by hand, since they are nearly all of the text.

#include "metatrace/render/report_views.h"
#include "phrases.h"
#include "selection.h"
#include "weights_report.h"
#include "json/common_fields.h"
#include "json/value_types.h"

#include <llvm/ADT/STLExtras.h>

#include <utility>

namespace metatrace {

static void describeFields(FieldList<OutputRole>& fields) {
  fields.record("OutputPurpose", "What an output is for.");
  fields.add("kind", "Such as user_output, buffer_mutation or gradient_to_parameter.", &OutputRole::kind);
  fields.add("target", "The weight or input that it updates, or is the gradient of.", &OutputRole::target);
}

namespace {

class JsonDump {
public:
  JsonDump(const Inference& inference, JsonWriter& json, ValueWriter& values)
      : inference_(inference), graph_(*inference.graph), json_(json), values_(values), literals_(inference) {}

  void writeNodes(std::span<const NodeId> nodes) {
    auto write = [this](NodeId id) { node(graph_.nodes[id]); };
    json_.raw("[\n").join(nodes, write, ",\n").raw("]");
  }
  void writeValues(std::span<const ValueId> list) { values(list); }
  void writeReturns(std::span<const Arg> list) { argument(Arg::ofList(list)); }

  static bool areAllValues(std::span<const Arg> list) {
    return llvm::all_of(list, [](const Arg& arg) { return arg.kind() == Arg::Kind::Value; });
  }

private:
  void name(ValueId value) { json_.string(graph_.values[value].name); }

  void names(std::span<const ValueId> list) {
    json_.raw("[").join(list, [this](ValueId value) { name(value); }).raw("]");
  }

  /// The values that the arguments refer to.
  void namesIn(std::span<const Arg> args) {
    const char* separator = "";
    json_.raw("[");
    forEachValue(args, [&](ValueId value) {
      json_.raw(std::exchange(separator, ","));
      name(value);
    });
    json_.raw("]");
  }

  /// Where some outputs are None or literals, `returns` gives them all in their places.
  void outputs(std::span<const Arg> list) {
    json_.raw(R"("outputs":)");
    namesIn(list);
    if (areAllValues(list)) return;
    json_.raw(R"(,"returns":)");
    argument(Arg::ofList(list));
  }

  void subgraph(const Block& block) {
    json_.raw(R"({"inputs":)");
    names(block.inputs);
    json_.raw(",");
    outputs(block.outputs);
    json_.raw(",\n\"nodes\":");
    writeNodes(block.calls);
    json_.raw(",\n\"values\":");
    values(valuesOf(graph_, block, block.calls));
    json_.raw("}");
  }

  void node(const Node& node) {
    checkInterruption();
    json_.raw(R"({"name":)").string(labelOf(node)).raw(R"(,"op":)").string(node.op).raw(R"(,"inputs":)");
    namesIn(node.args);
    json_.raw(",");
    outputs(node.outputs);
    json_.raw(R"(,"args":{)");
    for (size_t position = 0; position < node.args.size(); ++position) {
      if (position > 0) json_.raw(",");
      const std::string_view key = node.argName(position);
      (key.empty() ? json_.string(std::to_string(position)) : json_.string(key)).raw(":");
      argument(node.args[position]);
    }
    json_.raw(R"(},"module":)").string(node.location.module);
    json_.raw(R"(,"source":)").string(withoutLocalFolders(node.location.source)).raw("}");
  }

  void argument(const Arg& arg) {
    switch (arg.kind()) {
    case Arg::Kind::Value:
      json_.raw(R"({"value":)");
      name(arg.value());
      json_.raw("}");
      return;
    case Arg::Kind::Graph:
      json_.raw(R"({"graph":)");
      subgraph(graph_.blocks[arg.graph()]);
      json_.raw("}");
      return;
    case Arg::Kind::List: json_.raw("[").join(arg.list(), [this](const Arg& item) { argument(item); }).raw("]"); return;
    case Arg::Kind::Int:
    case Arg::Kind::Bool:
    case Arg::Kind::Float: return values_.argument(Arg::ofScalar(literals_(arg.scalar())));
    default: return values_.argument(arg);
    }
  }

  void values(std::span<const ValueId> list) {
    auto write = [this](ValueId id) {
      name(id);
      value(inference_.values[id]);
      if (const uint32_t dropped = callsBeforeDrops_[id]; dropped != kNoId)
        json_.raw(R"(,"dropped_at":)").integer(dropped);
      json_.raw("}");
    };
    json_.raw("{\n").join(list, write, ",\n").raw("}");
  }

  /// Leaves the object open.
  void value(const Inferred& value) {
    checkInterruption();
    if (const MetaTensor* tensor = value.tensor()) {
      json_.raw(R"(:{"tensor":)");
      values_.tensor(*tensor);
    } else if (const std::optional<SymScalar> scalar = value.scalar()) {
      constexpr std::string_view kKeys[] = {R"(:{"int":)", R"(:{"bool":)", R"(:{"float":)"};
      json_.raw(kKeys[scalar->index()]);
      values_.formula(*scalar);
    } else if (const Container* container = value.container()) {
      json_.raw(R"(:{"container":)");
      values_.container(*container);
    } else if (value.isKnown()) {
      json_.raw(R"(:{"literal":)");
      values_.argument(Arg::ofResult(value.result));
    } else {
      json_.raw(R"(:{"unknown":)").string(inference_.whyUnknown(value));
      if (value.unrankedDType)
        json_.raw(R"(,"tensor":{"dtype":)").string(metatrace::name(*value.unrankedDType)).raw(R"(,"sizes":null})");
    }
    if (value.status == Inferred::Status::Recorded) json_.raw(R"(,"recorded":true)");
  }

  const Inference& inference_;
  const Graph& graph_;
  JsonWriter& json_;
  ValueWriter& values_;
  LiteralFormulas literals_;
  std::vector<uint32_t> callsBeforeDrops_ = callsBeforeDrops(graph_);
};

struct GuardOrigin {
  const Graph& graph;
  const Origin& origin;
};

void describeFields(FieldList<GuardOrigin>& fields) {
  fields.record("GuardOrigin", "Why a guard is there.");
  fields.add("reason", "Why it is needed.", [](auto& it) { return withoutLocalFolders(it.origin.reason); });
  fields.add("node", "The node that caused it, if one did.", [](auto& it) { return infoOf(it.graph, it.origin.node); });
}

std::vector<ValueId> userInputsOf(const Graph& graph) {
  std::vector<ValueId> inputs;
  for (const Input& input : graph.inputs)
    if (input.kind == Input::Kind::User) inputs.push_back(input.value);
  return inputs;
}

std::vector<ValueId> outputValuesOf(const Graph& graph) {
  std::vector<ValueId> outputs;
  forEachValue(graph.top().outputs, [&](ValueId value) { outputs.push_back(value); });
  return outputs;
}

/// For `include`: what `dump` and `check` both say.
struct GraphSummary {
  const Inference& inference;
  const Graph& graph = *inference.graph;
  Validity validity = validityOf(inference);

  std::vector<GuardOrigin> originsOf(const std::vector<Guard>& guards) const {
    return listOf(guards, [this](const Guard& guard) { return GuardOrigin{graph, guard.origin}; });
  }
};

struct DifferenceView {
  const Graph& graph;
  const RecordDifference& difference;
};

void describeFields(FieldList<DifferenceView>& fields) {
  fields.record("RecordDifference", "The first field in which the file's record of a value is not what was inferred.");
  fields.add("value", "The value's name.", [](auto& it) { return it.graph.values[it.difference.value].name; });
  fields.add("field", "Such as dtype, sizes or strides.", [](auto& it) { return it.difference.field; });
  fields.add("in_record", "What the file has.", [](auto& it) { return it.difference.recorded; });
  fields.add("inferred", "What was inferred.", [](auto& it) { return it.difference.inferred; });
}

HandWriter valuesWriter(const Inference& inference, std::vector<ValueId> shown) {
  return [&inference, list = std::move(shown)](JsonWriter& json, ValueWriter& values) {
    JsonDump(inference, json, values).writeValues(list);
  };
}

struct WeightView {
  const Input& input;
};

void describeFields(FieldList<WeightView>& fields) {
  fields.record("Weight", "An input that is not the user's.");
  fields.add("kind", "Such as parameter, buffer, constant or gradient.", [](auto& it) { return name(it.input.kind); });
  fields.add("target", "Its path in the module.", [](auto& it) { return it.input.target; });
}

void describeFields(FieldList<GraphSummary>& fields) {
  fields.include(&GraphSummary::validity);
  fields.add("guard_origins", "One for each guard.", [](auto& it) { return it.originsOf(it.validity.guards); });
  fields.add("layout_guard_origins", "One for each layout guard.",
             [](auto& it) { return it.originsOf(it.validity.layoutGuards); });
  fields.add("facts", "What is true of data-dependent sizes by construction.",
             [](auto& it) { return listOf(it.inference.env.facts(), &Guard::condition); });
  fields.add("missing_operators", "For each operator that could not be inferred, the number of its nodes.",
             [](auto& it) { return it.inference.missingOperators(); });
  fields.add("warnings", "What was not honoured.",
             [](auto& it) { return listOf(it.inference.warnings, withoutLocalFolders); });
  fields.add("output_roles", "One for each output, or none if the frontend does not say.",
             [](auto& it) { return it.graph.outputRoles; });
  fields.add("has_lifetimes", "Whether the frontend saw when values die.",
             [](auto& it) { return it.graph.hasLifetimes; });
  fields.add("inputs", "The names of the user's inputs.",
             [](auto& it) { return valueNames(it.graph, userInputsOf(it.graph)); });
  fields.add("outputs", "The names of the outputs that are values.",
             [](auto& it) { return valueNames(it.graph, outputValuesOf(it.graph)); });
  auto returns = [](const GraphSummary& it) -> HandWriter {
    if (JsonDump::areAllValues(it.graph.top().outputs)) return nullptr;
    return [&](JsonWriter& json, ValueWriter& values) {
      JsonDump(it.inference, json, values).writeReturns(it.graph.top().outputs);
    };
  };
  fields
      .addHandWritten<std::vector<written::Argument>>("returns", "Every output in its place, if some are no values.",
                                                      returns)
      .isOptional = true;
}

struct OpenedView {
  const Graph& graph;
  const OpenedNode& opened;
};

struct InnerCallView {
  const InnerCall& call;
};

void describeFields(FieldList<InnerCallView>& fields) {
  fields.record("InnerCall", "A call that eager makes inside a composite operator.");
  fields.add("op", "Its operator.", [](auto& it) { return it.call.op; });
  fields.add("depth", "0 for a step of the node, 1 for a step of such a step.", [](auto& it) { return it.call.depth; });
  fields.add("result_tensors", "What it returns.", [](const InnerCallView& it) {
    return listOf(it.call.tensors, [](const MetaTensor& tensor) { return &tensor; });
  });
}

void describeFields(FieldList<OpenedView>& fields) {
  fields.record("Composite", "The steps of one node.");
  fields.add("node", "The node.", [](auto& it) { return infoOf(it.graph, it.opened.node); });
  fields.add("condition", "Where eager takes these steps.", [](auto& it) { return it.opened.condition; });
  fields.add("inner_calls", "In order.", [](const OpenedView& it) {
    return listOf(it.opened.calls, [](const InnerCall& call) { return InnerCallView{call}; });
  });
}

}  // namespace

void describeFields(FieldList<DumpView>& fields) {
  fields.report("Dump", "Every node and value of a graph, with its symbols and guards.", kLongestSize);
  fields.include([](auto& it) { return GraphSummary{it.inference}; });
  fields.add("weights", "The inputs that are not the user's.", [](const DumpView& it) {
    ByName<WeightView> weights;
    for (const Input& input : it.inference.graph->inputs)
      if (input.kind != Input::Kind::User)
        weights.emplace_back(it.inference.graph->values[input.value].name, WeightView{input});
    return weights;
  });
  fields.addHandWritten<std::vector<written::Node>>("nodes", "Top-level, in order.", [](const DumpView& it) {
    return [&](JsonWriter& json, ValueWriter& values) { JsonDump(it.inference, json, values).writeNodes(it.nodes); };
  });
  fields.addHandWritten<ByName<written::Value>>("values", "Of the top-level graph.", [](const DumpView& it) {
    return valuesWriter(it.inference, valuesOf(*it.inference.graph, it.inference.graph->top(), it.nodes));
  });
  fields.addOptional("composites", "With --steps, the nodes that have any.", [](const DumpView& it) {
    auto view = [&](const OpenedNode& opened) { return OpenedView{*it.inference.graph, opened}; };
    return it.opened ? std::optional(listOf(*it.opened, view)) : std::nullopt;
  });
}

void describeFields(FieldList<CheckView>& fields) {
  fields.report("CheckReport", "Whether a model holds at these sizes, and against its record and a checkpoint.",
                kLongestSize);
  addVerdict(fields, "holds", "The answer, or null if it is unknown.",
             [](auto& it) { return verdictOf(it.inference, it.report); });
  fields.include([](auto& it) { return GraphSummary{it.inference}; });
  fields.addHandWritten<ByName<written::Value>>("values", "The inputs and the outputs.", [](const CheckView& it) {
    std::vector<ValueId> shown = userInputsOf(*it.inference.graph);
    for (const ValueId value : outputValuesOf(*it.inference.graph))
      if (!llvm::is_contained(shown, value)) shown.push_back(value);
    return valuesWriter(it.inference, std::move(shown));
  });
  fields.add("differences", "Where the file's record differs.", [](const CheckView& it) {
    return listOf(it.report.differences, [&](const RecordDifference& found) {
      return DifferenceView{*it.inference.graph, found};
    });
  });
  fields.addOptional("weights_check", "Present if a checkpoint was given.", [](auto& it) { return it.report.weights; });
}

void dumpJson(const Inference& inference, const DumpOptions& options, const Sink& sink) {
  const std::vector<NodeId> nodes = selectNodes(*inference.graph, options);
  DumpView view{inference, nodes};
  if (options.showsSteps) view.opened = openNodes(inference, nodes);
  writeJson(view, sink);
}

void reportCheckJson(const Inference& inference, const CheckReport& report, const Sink& sink) {
  writeJson(CheckView{inference, report}, sink);
}

}  // namespace metatrace
