#include "pt2/graph_reader.h"

#include "locations.h"
#include "metatrace/support/text_map.h"
#include "pt2/enums.h"

#include <fmt/core.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringExtras.h>

namespace metatrace::pt2 {
namespace {

using simdjson::ondemand::object;
using simdjson::ondemand::value;
using Args = llvm::SmallVector<Arg, 8>;

constexpr int kDeepestList = 16;
/// The `kind` of an argument that was passed by position.
constexpr int64_t kPositional = 1;

/// Keys of the schema hold no escapes, so they are compared as they stand in the file.
std::string_view keyOf(simdjson::ondemand::field& field) {
  const char* start = field.key().raw();
  const char* end = start;
  while (*end != '"') ++end;
  return {start, static_cast<size_t>(end - start)};
}

/// A string, which is copied only if it has an escape.
std::string_view textOf(value json) {
  const llvm::StringRef token = json.raw_json_token();
  if (token.size() < 2 || token.front() != '"' || token.back() != '"' || token.contains('\\')) return json.get_string();
  return token.drop_front().drop_back();
}

std::string_view operatorOf(value json) {
  llvm::StringRef name = textOf(json);
  name.consume_front("torch.ops.");
  return name;
}

/// For an object of which nothing else is read.
value only(value json, std::string_view key) {
  object fields = json.get_object();
  return at(fields, key);
}

/// Calls `visit(key, value)` for each field.
template <class Visit>
void forEachField(object json, const Visit& visit) {
  for (simdjson::ondemand::field field : json) {
    const std::string_view key = keyOf(field);
    visit(key, field.value());
  }
}

/// Stack traces are most of the file, and come in the same order in every layer. So a text is first compared with the
/// previous one and with what followed that before, which saves hashing it.
class RepeatingTexts {
public:
  /// The place for what is taken from the text. It is valid until the next call.
  std::optional<std::string_view>& partOf(std::string_view text) {
    if (entries_[last_].text == text) return entries_[last_].part;
    size_t next = entries_[last_].next;
    if (entries_[next].text != text) {
      next = indices_.try_emplace(hashedJson(text), entries_.size()).first->second;
      if (next == entries_.size()) entries_.push_back({text});
    }
    entries_[last_].next = next;
    last_ = next;
    return entries_[next].part;
  }

private:
  struct Entry {
    std::string_view text = {};
    std::optional<std::string_view> part = std::nullopt;
    size_t next = 0;
  };

  std::vector<Entry> entries_ = std::vector<Entry>(1);
  TextMap<size_t> indices_;
  size_t last_ = 0;
};

class GraphReader {
public:
  GraphReader(GraphBuilder& builder, const RuleTable& rules)
      : builder_(builder), rules_(rules), arena_(builder.arena()) {}

  GraphContents read(object json) {
    GraphContents contents = block(json, /*isSubgraph=*/false);
    contents.records = std::move(records_);
    return contents;
  }

private:
  /// What a name in an argument does.
  enum class Naming : uint8_t { Uses, DefinesInput, DefinesOutput };

  /// Fields are asked for in the order that PyTorch writes them, which takes one pass. Any other order takes a few.
  GraphContents block(object json, bool isSubgraph) {
    GraphContents contents;
    for (const value input : at(json, "inputs").get_array()) {
      const Arg& arg = contents.inputs.emplace_back(argument(input, Naming::DefinesInput));
      // A literal among a subgraph's inputs still takes up an operand.
      if (isSubgraph && arg.kind() != Arg::Kind::Value)
        builder_.addInput(fmt::format("(input {})", contents.inputs.size() - 1));
    }
    // Outputs come before the nodes that define them, so they are kept as text.
    const std::string_view outputs = at(json, "outputs").get_array().value().raw_json();
    for (const object entry : at(json, "nodes").get_array()) node(entry);
    records_.resize(builder_.graph().values.size());
    for (const char* table : {"tensor_values", "sym_int_values", "sym_bool_values", "sym_float_values"})
      if (auto entries = at(json, table); entries.error() != simdjson::NO_SUCH_FIELD) recordTable(entries.get_object());

    simdjson::ondemand::parser parser;
    simdjson::ondemand::document list = parser.iterate(outputs, outputs.size() + simdjson::SIMDJSON_PADDING);
    for (const value output : list.get_array()) contents.outputs.push_back(argument(output, Naming::Uses));
    return contents;
  }

  void recordTable(object entries) {
    for (simdjson::ondemand::field entry : entries) {
      const std::string_view plain = keyOf(entry);
      const std::string_view name = plain.find('\\') == std::string_view::npos ? plain : entry.unescaped_key().value();
      if (const std::optional<ValueId> id = builder_.find(name))
        records_[*id] = entry.value().get_object().value().raw_json();
    }
  }

  void node(object json) {
    const std::string_view op = operatorOf(at(json, "target"));
    const Rule* rule = rules_.find(op);
    // Python's own functions name their parameters differently from one version to the next.
    const bool isPython = op.starts_with("_operator.") || op.starts_with("math.") || op.starts_with("torch.");

    llvm::SmallVector<NamedArg, 8> args;
    for (const object input : at(json, "inputs").get_array()) {
      NamedArg& arg = args.emplace_back();
      bool isPositional = false;
      forEachField(input, [&](std::string_view key, value field) {
        if (key == "arg") arg.value = argument(field, Naming::Uses);
        if (key == "name" && !isPython) arg.name = textOf(field);
        if (int64_t kind = 0; key == "kind" && field.get(kind) == simdjson::SUCCESS) isPositional = kind == kPositional;
      });
      // A release of PyTorch may rename a parameter, but cannot move it.
      if (isPositional && rule && !rule->region && !isPython && args.size() <= rule->schema.parameters().size())
        if (const Parameter& parameter = rule->schema.parameters()[args.size() - 1]; !parameter.isKeywordOnly)
          arg.name = parameter.name;
    }
    if (!unreadable_.empty()) args.push_back({"unreadable", Arg(std::exchange(unreadable_, {}))});
    Args outputs;
    for (const value output : at(json, "outputs").get_array())
      flatten(argument(output, Naming::DefinesOutput), outputs);

    Location location;
    forEachField(at(json, "metadata").get_object(), [&](std::string_view key, value field) {
      if (key == "stack_trace") location.source = remembered(sources_, field, portableSource);
      if (key == "nn_module_stack") location.module = remembered(modules_, field, innermostModule);
    });
    builder_.addCall(op, args, outputs, {location});
  }

  static void flatten(const Arg& output, Args& outputs) {
    if (!output.isList()) return outputs.push_back(output.kind() == Arg::Kind::Value ? output : Arg());
    for (const Arg& item : output.list()) flatten(item, outputs);
  }

  template <class Extract>
  std::string_view remembered(RepeatingTexts& known, value json, Extract extract) {
    std::optional<std::string_view>& part = known.partOf(json.raw_json_token());
    if (!part) part = arena_.save(extract(textOf(json)));
    return *part;
  }

  Arg named(std::string_view name, Naming naming) {
    if (naming == Naming::DefinesInput) return Arg::ofValue(builder_.addInput(name));
    if (naming == Naming::DefinesOutput) return Arg::ofValue(builder_.addValue(name));
    if (const std::optional<ValueId> id = builder_.find(name)) return Arg::ofValue(*id);
    throw InputError(fmt::format("the value {} is used, but not defined before that", name));
  }

  /// Every list argument has a name that is the plural of its items'.
  Arg list(std::string_view itemKind, value json, Naming naming, int depth) {
    Args items;
    for (const value item : json.get_array()) items.push_back(payload(itemKind, item, naming, depth + 1));
    return Arg::ofList(arena_.save(items));
  }

  Arg argument(value json, Naming naming, int depth = 0) {
    if (depth > kDeepestList) throw InputError("an argument is nested more than 16 deep");
    std::optional<Arg> result;
    forEachField(json.get_object(), [&](std::string_view kind, value field) {
      if (result || !kind.starts_with("as_")) throw InputError("a union in the graph does not have exactly one key");
      result = payload(kind.substr(3), field, naming, depth);
    });
    if (!result) throw InputError("a union in the graph is empty");
    return *result;
  }

  static double real(value json) {
    // Before 2.7, PyTorch wrote `-Infinity` and `NaN` without quotes.
    const llvm::StringRef token = llvm::StringRef(json.raw_json_token()).rtrim().trim('"');
    return token.empty() || llvm::isDigit(token.back()) ? json.get_double().value() : floatOf(token);
  }

  Arg payload(std::string_view kind, value json, Naming naming, int depth) {
    if (kind == "tensor" || kind == "custom_obj") return named(textOf(only(json, "name")), naming);
    if (kind == "int") return integer(json, naming);
    if (kind == "name") return named(textOf(json), naming);
    if (kind == "sym_int" || kind == "sym_bool" || kind == "sym_float" || kind == "optional_tensor")
      return argument(json, naming, depth + 1);
    if (kind == "none") return {};
    if (kind == "bool") return Arg(SymBool(json.get_bool().value()));
    if (kind == "float") return Arg(SymFloat(real(json)));
    if (kind == "string") return Arg(arena_.save(textOf(json)));
    if (kind == "operator") return Arg(arena_.save(operatorOf(json)));
    if (kind == "scalar_type") return Arg(dtypeOf(json.get_int64()));
    if (kind == "layout") return Arg(layoutOf(json.get_int64()));
    if (kind == "memory_format") return Arg(memoryFormatOf(json.get_int64()));
    if (kind == "device") return device(json.get_object());
    if (kind == "complex") return complex(json.get_object());
    if (kind == "graph" && naming == Naming::Uses) return subgraph(only(json, "graph").get_object());
    if (kind == "nested_tensors") return list("tensors", json, naming, depth);
    if (kind == "int_lists" || kind == "float_lists")
      return list(kind == "int_lists" ? "ints" : "floats", json, naming, depth);
    if (kind == "string_to_argument") return dictionary(json.get_object(), naming, depth);
    if (kind.ends_with('s') && depth <= kDeepestList) return list(kind.substr(0, kind.size() - 1), json, naming, depth);
    return unreadable(fmt::format("an argument of the unknown kind as_{}", kind), naming);
  }

  Arg integer(value json, Naming naming) {
    constexpr size_t kMostSafeDigits = 18;
    const llvm::StringRef token = json.raw_json_token();
    if (int64_t number = 0; token.size() > kMostSafeDigits && token.rtrim().getAsInteger(10, number))
      return unreadable("an integer beyond 64 bits", naming);
    return Arg(SymInt(json.get_int64().value()));
  }

  /// The node that takes such an argument is left without a rule.
  Arg unreadable(const std::string& what, Naming naming) {
    if (naming != Naming::Uses) throw Unsupported("the graph defines " + what);
    unreadable_ = arena_.save(what);
    return {};
  }

  static Arg device(object json) {
    std::string_view type;
    std::optional<int64_t> index;
    forEachField(json, [&](std::string_view key, value field) {
      if (key == "type") type = textOf(field);
      if (key == "index" && field.type() != simdjson::ondemand::json_type::null) index = field.get_int64();
    });
    return Arg(deviceOf(type, index));
  }

  static Arg complex(object json) {
    const double realPart = real(at(json, "real"));
    return Arg(Complex{realPart, real(at(json, "imag"))});
  }

  /// As a list of `[key, value]`.
  Arg dictionary(object json, Naming naming, int depth) {
    Args items;
    for (simdjson::ondemand::field field : json) {
      const Arg key(arena_.save(field.unescaped_key().value()));
      items.push_back(Arg::ofList(arena_.save({{key, argument(field.value(), naming, depth + 1)}})));
    }
    return Arg::ofList(arena_.save(items));
  }

  Arg subgraph(object json) {
    const BlockId id = builder_.beginBlock();
    builder_.endBlock(block(json, /*isSubgraph=*/true).outputs);
    return Arg::ofGraph(id);
  }

  GraphBuilder& builder_;
  const RuleTable& rules_;
  ArgArena& arena_;
  RecordTexts records_;
  std::string_view unreadable_;
  RepeatingTexts sources_, modules_;
};

}  // namespace

GraphContents readGraph(object graph, GraphBuilder& builder, const RuleTable& rules) {
  return GraphReader(builder, rules).read(graph);
}

}  // namespace metatrace::pt2
