#include "metatrace/graph/source_paths.h"
#include "metatrace/serialize/value_writer.h"
#include "metatrace/support/interruption.h"
#include "phrases.h"
#include "selection.h"
#include "weights_report.h"

#include <llvm/ADT/STLExtras.h>

#include <utility>

namespace metatrace {
namespace {

class JsonDump {
public:
  JsonDump(const Inference& inference, const Sink& sink)
      : inference_(inference), graph_(*inference.graph), json_(sink), values_(json_), literals_(inference) {}

  void writeDump(std::span<const NodeId> nodes) {
    writeHead();
    json_.raw(",\n\"weights\":{");
    std::vector<const Input*> weights;
    for (const Input& input : graph_.inputs)
      if (input.kind != Input::Kind::User) weights.push_back(&input);
    json_.join(weights, [this](const Input* input) { weight(*input); }).raw("},\n");
    body(graph_.top(), nodes);
    writeTail();
  }

  void writeCheck(const CheckReport& report) {
    writeHead();
    std::vector<ValueId> shown = userInputs();
    forEachValue(graph_.top().outputs, [&](ValueId value) {
      if (!llvm::is_contained(shown, value)) shown.push_back(value);
    });
    json_.raw(",\n");
    outputs(graph_.top());
    json_.raw(",\n");
    values(shown);
    auto write = [this](const RecordDifference& difference) {
      json_.raw(R"({"value":)")
          .string(graph_.values[difference.value].name)
          .raw(R"(,"field":)")
          .string(difference.field);
      json_.raw(R"(,"recorded":)")
          .string(difference.recorded)
          .raw(R"(,"inferred":)")
          .string(difference.inferred)
          .raw("}");
    };
    json_.raw(",\n\"differences\":[").join(report.differences, write, ",\n").raw("]");
    if (report.weights) writeWeights(json_.raw(",\n\"weights\":"), *report.weights);
    writeTail();
  }

private:
  std::vector<ValueId> userInputs() const {
    std::vector<ValueId> inputs;
    for (const Input& input : graph_.inputs)
      if (input.kind == Input::Kind::User) inputs.push_back(input.value);
    return inputs;
  }

  void writeHead() {
    const ShapeEnv& env = inference_.env;
    json_.raw("{\"version\":1,\n\"symbols\":");
    values_.symbols(env);
    guards("guards", "guard_origins", env.conciseGuards());
    guards("layout_guards", "layout_guard_origins", inference_.layoutGuards());
    json_.raw(",\n\"facts\":[").join(env.facts(), [this](const Guard& fact) { values_.condition(fact.condition); });
    json_.raw("],\n\"missing_operators\":{");
    json_.join(inference_.missingOperators(),
               [this](const auto& entry) { json_.string(entry.first).raw(":").integer(entry.second); });
    json_.raw("},\n\"warnings\":[").join(inference_.warnings, [this](const std::string& text) {
      json_.string(withoutLocalFolders(text));
    });
    json_.raw("],\n\"output_roles\":[").join(graph_.outputRoles, [this](const OutputRole& role) {
      json_.raw(R"({"kind":)").string(role.kind).raw(R"(,"target":)").string(role.target).raw("}");
    });
    json_.raw("],\n\"has_lifetimes\":").raw(graph_.hasLifetimes ? "true" : "false").raw(",\n\"inputs\":");
    names(userInputs());
  }

  void writeTail() {
    json_.raw(",\n\"definitions\":");
    values_.definitions();
    json_.raw("}\n").flush();
  }

  void guards(std::string_view key, std::string_view originsKey, const std::vector<Guard>& list) {
    json_.raw(",\n").string(key).raw(":[").join(list,
                                                [this](const Guard& guard) { values_.condition(guard.condition); });
    json_.raw("],\n")
        .string(originsKey)
        .raw(":[")
        .join(list, [this](const Guard& guard) { origin(guard.origin); })
        .raw("]");
  }

  void origin(const Origin& origin) {
    json_.raw(R"({"reason":)").string(withoutLocalFolders(origin.reason));
    if (origin.node != Origin::kNoNode) {
      const Node& node = graph_.nodes[origin.node];
      json_.raw(R"(,"node":)").string(node.name).raw(R"(,"op":)").string(node.op);
      writeLocation(json_, node.location);
    }
    json_.raw("}");
  }

  void weight(const Input& input) {
    name(input.value);
    json_.raw(R"(:{"kind":")").raw(metatrace::name(input.kind)).raw(R"(","target":)").string(input.target).raw("}");
  }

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
    if (llvm::all_of(list, [](const Arg& arg) { return arg.kind() == Arg::Kind::Value; })) return;
    json_.raw(R"(,"returns":)");
    argument(Arg::ofList(list));
  }
  void outputs(const Block& block) { outputs(block.outputs); }

  void body(const Block& block, std::span<const NodeId> nodes) {
    outputs(block);
    json_.raw(",\n\"nodes\":[\n")
        .join(
            nodes, [this](NodeId id) { node(graph_.nodes[id]); }, ",\n")
        .raw("],\n");
    values(valuesOf(graph_, block, nodes));
  }

  void node(const Node& node) {
    checkInterruption();
    json_.raw(R"({"op":)").string(node.op).raw(R"(,"inputs":)");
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
    json_.raw("}");
    writeLocation(json_, node.location);
    json_.raw("}");
  }

  void argument(const Arg& arg) {
    switch (arg.kind()) {
    case Arg::Kind::Value:
      json_.raw(R"({"value":)");
      name(arg.value());
      json_.raw("}");
      return;
    case Arg::Kind::Graph: {
      const Block& block = graph_.blocks[arg.graph()];
      json_.raw(R"({"graph":{"inputs":)");
      names(block.inputs);
      json_.raw(",");
      body(block, block.nodes);
      json_.raw("}}");
      return;
    }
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
    json_.raw("\"values\":{\n").join(list, write, ",\n").raw("}");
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
  JsonWriter json_;
  ValueWriter values_;
  LiteralFormulas literals_;
  std::vector<uint32_t> callsBeforeDrops_ = callsBeforeDrops(graph_);
};

}  // namespace

void dumpJson(const Inference& inference, const DumpOptions& options, const Sink& sink) {
  JsonDump(inference, sink).writeDump(selectNodes(*inference.graph, options));
}

void reportCheckJson(const Inference& inference, const CheckReport& report, const Sink& sink) {
  JsonDump(inference, sink).writeCheck(report);
}

}  // namespace metatrace
