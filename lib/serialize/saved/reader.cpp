#include "saved/reader.h"

#include "metatrace/graph/builder.h"
#include "metatrace/graph/verifier.h"
#include "metatrace/support/interruption.h"
#include "metatrace/symbolic/parser.h"
#include "metatrace/symbolic/replay.h"
#include "saved/format.h"
#include "saved/target.h"
#include "value_reader.h"

#include <llvm/ADT/StringMap.h>

namespace metatrace::saved {
namespace {

using namespace json;

/// Storage numbers and counts of nodes stay clear of kNoId.
constexpr size_t kNumberLimit = INT32_MAX;

uint32_t indexBelow(size_t limit, Element json, std::string_view what) {
  const auto number = as<int64_t>(json, what);
  if (static_cast<uint64_t>(number) >= limit) throw InputError(fmt::format("{} {} is out of range", what, number));
  return number;
}

/// kNoId if it is absent.
uint32_t optionalIndex(size_t limit, Object json, std::string_view key) {
  const auto value = optionalField<Element>(json, key);
  return value ? indexBelow(limit, *value, key) : kNoId;
}

std::vector<uint32_t> indices(size_t limit, Array json, std::string_view what) {
  std::vector<uint32_t> result;
  for (const Element item : json) result.push_back(indexBelow(limit, item, what));
  return result;
}

std::string_view optionalText(Object json, std::string_view key) {
  return optionalField<std::string_view>(json, key).value_or("");
}

InputSizes inputSizes(Object json) {
  allowOnly(json, {"input", "sizes"}, "it");
  InputSizes result{std::string(field<std::string_view>(json, "input")), {}};
  for (const Element size : field<Array>(json, "sizes")) {
    InputSizes::Size& given = result.sizes.emplace_back();
    if (size.is_string())
      given = std::string(as<std::string_view>(size, "a size"));
    else if (!size.is_null())
      given = as<int64_t>(size, "a size");
  }
  return result;
}

/// Values, nodes and blocks keep the numbers that the file gives them, since a dump shows their order. So the builder
/// is given them unscoped, and the verifier checks how they fit together.
class Reader : ValueReader {
public:
  Reader(Object document, GraphBuilder& builder)
      : ValueReader(builder.arena()), document_(document), builder_(builder), graph_(builder.graph()),
        nodeCount_(field<Array>(document, "nodes").size()), blockCount_(field<Array>(document, "blocks").size()) {}

  std::shared_ptr<const Graph> read() {
    allowOnly(document_, {"format",        "version",        "has_lifetimes", "before_pytorch_2_9",
                          "target",        "sizes",          "warnings",      "definitions",
                          "preconditions", "layout_choices", "records",       "values",
                          "inputs",        "output_roles",   "operators",     "modules",
                          "sources",       "nodes",          "blocks",        "data_bindings",
                          "remarks",       "old_gradients"},
              "it");
    if (flag(document_, "has_lifetimes")) builder_.recordLifetimes();
    builder_.reserve(nodeCount_, 0, 0);
    std::vector<InputSizes> sizes;
    section<Object>("sizes", [&](Object json) { sizes.push_back(inputSizes(json)); });
    builder_.setDefaultSizes(std::move(sizes));
    section<std::string_view>("warnings", [this](std::string_view text) { builder_.addWarning(std::string(text)); });
    if (optionalField<Array>(document_, "remarks")) section<Object>("remarks", [this](Object json) { remark(json); });
    if (const auto old = optionalField<std::string_view>(document_, "old_gradients"))
      builder_.setOldGradients(named(parseOldGradients, *old, "lifetime of gradients"));
    section<Object>("definitions", [this](Object json) { definition(json); });
    section<Object>("preconditions", [this](Object json) { check(json); });
    section<Object>("layout_choices", [this](Object json) { layoutChoice(json); });
    section<Object>("records", [this](Object json) { builder_.addRecord(record(json)); });
    readTarget(document_, builder_);
    section<Object>("values", [this](Object json) { value(json); });
    if (optionalField<Array>(document_, "data_bindings"))
      section<Object>("data_bindings", [this](Object json) { dataBinding(json); });
    section<Object>("inputs", [this](Object json) { input(json); });
    section<Object>("output_roles", [this](Object json) { outputRole(json); });
    section<Object>("operators", [this](Object json) { operatorOf(json); });
    section<std::string_view>("modules", [this](std::string_view text) { modules_.push_back(keep(text)); });
    section<std::string_view>("sources", [this](std::string_view text) { sources_.push_back(keep(text)); });
    section<Object>("nodes", [this](Object json) { node(json); });
    std::vector<Block> blocks;
    section<Object>("blocks", [&](Object json) { blocks.push_back(block(json)); });
    builder_.setBlocks(std::move(blocks));
    if (latestPosition_ > graph_.top().calls.size())
      throw InputError(fmt::format("{} after the end of the graph", latestMarker_));
    std::shared_ptr<const Graph> graph = builder_.finish(graph_.top().outputs);
    verifyGraph(*graph);
    return graph;
  }

private:
  struct Operator {
    std::string_view name;
    std::span<const Arg> parameters;
  };

  template <class Item, class Read>
  void section(std::string_view key, const Read& read) {
    size_t index = 0;
    for (const Element item : field<Array>(document_, key)) {
      try {
        read(as<Item>(item, "it"));
      } catch (const Error& error) {
        throw InputError(fmt::format("in {}[{}], {}", key, index, error.what()));
      }
      ++index;
    }
  }

  std::string_view keep(std::string_view text) { return builder_.arena().save(text); }

  SymScalar resolve(std::string_view name) override {
    const auto found = names_.find(name);
    if (found == names_.end()) throw InputError(fmt::format("the name {} is used, but not defined before that", name));
    return found->second;
  }

  bool admitSize(SymInt size) override { return size.constant().value_or(0) >= 0; }

  Arg tagged(std::string_view tag, Element value) override {
    if (tag == "value") return Arg::ofValue(indexBelow(graph_.values.size(), value, tag));
    if (tag == "graph") return Arg::ofGraph(indexBelow(blockCount_, value, "block"));
    if (std::string_view text; tag == "float" && value.get(text) == simdjson::SUCCESS && !parseNonFinite(text))
      return Arg(asFloat(formula(text)));
    return ValueReader::tagged(tag, value);
  }

  SymBool condition(Object json, std::string_view key) { return asBool(formula(field<std::string_view>(json, key))); }

  Origin origin(Object json) const {
    return {optionalIndex(nodeCount_, json, "node"), std::string(optionalText(json, "reason"))};
  }

  void definition(Object json) {
    const auto name = field<std::string_view>(json, "name");
    if (!isSymbolName(name)) throw InputError(fmt::format("'{}' cannot name a formula", name));
    const auto text = optionalField<std::string_view>(json, "formula");
    if (text) allowOnly(json, {"name", "formula"}, "a formula");
    if (!names_.try_emplace(name, text ? formula(*text) : symbol(name, json)).second)
      throw InputError(fmt::format("{} is defined twice", name));
  }

  SymScalar symbol(std::string_view name, Object json) {
    allowOnly(json, {"name", "min", "max", "example", "unbacked", "float", "node", "reason"}, "a symbol");
    return redeclare(builder_.env(),
                     {.name = std::string(name),
                      .value = {},
                      .range = {optionalField<int64_t>(json, "min"), optionalField<int64_t>(json, "max")},
                      .example = optionalField<int64_t>(json, "example"),
                      .isUnbacked = flag(json, "unbacked"),
                      .origin = origin(json),
                      .isFloat = flag(json, "float")});
  }

  void check(Object json) {
    allowOnly(json, {"position", "condition", "node", "reason"}, "it");
    const size_t position = indexBelow(kNumberLimit, field<Element>(json, "position"), "position");
    builder_.addCheck(condition(json, "condition"), origin(json), position);
    if (position <= latestPosition_) return;
    latestPosition_ = position;
    latestMarker_ = "a precondition is checked";
  }

  void dataBinding(Object json) {
    allowOnly(json, {"symbol", "value", "dim"}, "it");
    const uint32_t dim = optionalIndex(kNumberLimit, json, "dim");
    builder_.bindData({asInt(resolve(field<std::string_view>(json, "symbol"))),
                       indexBelow(graph_.values.size(), field<Element>(json, "value"), "value"),
                       dim == kNoId ? -1 : int64_t{dim}});
  }

  void layoutChoice(Object json) {
    allowOnly(json, {"condition", "node", "reason"}, "it");
    builder_.addLayoutChoice({condition(json, "condition"), origin(json)});
  }

  TypeRecord typeRecord(std::string_view dtype, Object json) {
    allowOnly(json, {"item", "sizes", "sequence", "optional"}, "a type");
    TypeRecord type{named(parseDType, dtype, "dtype"), std::nullopt, flag(json, "sequence"), flag(json, "optional")};
    if (const auto sizes = optionalField<Array>(json, "sizes")) {
      type.sizes.emplace();
      for (const Element item : *sizes)
        type.sizes->push_back(item.is_int64() && item.get_int64().value_unsafe() == Container::kVaries
                                  ? SymInt(Container::kVaries)
                                  : size(item, "a size"));
    }
    return type;
  }

  Record record(Object json) {
    if (const auto dtype = optionalField<std::string_view>(json, "item")) return typeRecord(*dtype, json);
    if (const auto scalar = optionalField<Element>(json, "scalar")) {
      allowOnly(json, {"scalar"}, "a scalar");
      return argument(*scalar).scalar();
    }
    allowOnly(json,
              {"dtype", "sizes", "strides", "offset", "device", "conj", "neg", "requires_grad", "wrapped_number",
               "exact_unit_strides"},
              "a tensor");
    TensorRecord tensor = tensorRecord(json);
    tensor.meta.isWrappedNumber = flag(json, "wrapped_number");
    if (optionalField<Element>(json, "exact_unit_strides"))
      tensor.meta.hasExactUnitStrides = condition(json, "exact_unit_strides");
    return tensor;
  }

  void value(Object json) {
    checkInterruption();
    allowOnly(json, {"name", "record", "dropped_at", "mark"}, "it");
    const auto name = field<std::string_view>(json, "name");
    const ValueId id = builder_.addUnscopedValue(name);
    builder_.setRecord(id, optionalIndex(graph_.records.size(), json, "record"));
    if (const auto mark = optionalNamed(parseInputKind, json, "mark")) builder_.mark(id, *mark);
    const uint32_t position = optionalIndex(kNumberLimit, json, "dropped_at");
    if (position == kNoId) return;
    builder_.drop(id, position);
    if (position <= latestPosition_) return;
    latestPosition_ = position;
    latestMarker_ = fmt::format("{} is dropped", name);
  }

  void input(Object json) {
    allowOnly(json,
              {"value", "kind", "target", "storage", "nbytes", "elements", "packed", "transient", "other_targets"},
              "it");
    Input input{.value = indexBelow(graph_.values.size(), field<Element>(json, "value"), "value"),
                .kind = named(parseInputKind, field<std::string_view>(json, "kind"), "kind of input"),
                .target = keep(optionalText(json, "target")),
                .storage = optionalIndex(kNumberLimit, json, "storage"),
                .storageBytes = optionalField<int64_t>(json, "nbytes").value_or(0),
                .isPacked = flag(json, "packed"),
                .isPersistent = !flag(json, "transient")};
    if (const auto targets = optionalField<Array>(json, "other_targets"))
      for (const Element target : *targets) input.otherTargets.emplace_back(as<std::string_view>(target, "a target"));
    if (input.storageBytes < 0) throw InputError("nbytes cannot be negative");
    if (const auto elements = optionalField<Array>(json, "elements")) input.elements = arguments(*elements);
    // Making the tensor checks its counts of elements and bytes for overflow.
    if (const auto* tensor = std::get_if<TensorRecord>(graph_.recordOf(input.value)))
      MetaTensor::strided(graph_.env, tensor->meta);
    // Only ONNX has packed inputs.
    if (input.isPacked) builder_.setHasPureCalls(true);
    builder_.addInputTo(kTopBlock, std::move(input));
  }

  void remark(Object json) {
    allowOnly(json, {"kind", "text"}, "it");
    builder_.addRemark({named(parseRemarkKind, field<std::string_view>(json, "kind"), "kind of remark"),
                        std::string(field<std::string_view>(json, "text"))});
  }

  void outputRole(Object json) {
    allowOnly(json, {"kind", "target"}, "it");
    builder_.addOutputRole({field<std::string_view>(json, "kind"), optionalText(json, "target")});
  }

  void operatorOf(Object json) {
    allowOnly(json, {"name", "parameters"}, "it");
    const std::span<const Arg> parameters = arguments(field<Array>(json, "parameters"));
    for (const Arg& parameter : parameters)
      if (parameter.kind() != Arg::Kind::String) throw InputError("a parameter's name is no string");
    operators_.push_back({keep(field<std::string_view>(json, "name")), parameters});
  }

  void node(Object json) {
    allowOnly(json,
              {"op", "args", "out", "name", "module", "source", "grad", "cpu_autocast", "cuda_autocast", "phase",
               "stream", "cast_cache", "default_dtype"},
              "it");
    const Operator& op = operators_[indexBelow(operators_.size(), field<Element>(json, "op"), "op")];
    const std::span<const Arg> args = arguments(field<Array>(json, "args"));
    if (args.size() != op.parameters.size())
      throw InputError(
          fmt::format("{} has {} parameters, but {} arguments", op.name, op.parameters.size(), args.size()));
    outputs_.clear();
    for (const Element item : field<Array>(json, "out"))
      outputs_.push_back(item.is_null() ? Arg() : Arg::ofValue(indexBelow(graph_.values.size(), item, "value")));

    namedArgs_.clear();
    for (size_t i = 0; i < args.size(); ++i) namedArgs_.push_back({op.parameters[i].string(), args[i]});
    const CallSite place = site(json);
    const std::string_view name = optionalText(json, "name");
    try {
      builder_.addCall(op.name, namedArgs_, outputs_, place, name);
    } catch (const InputError&) {
      // The file was saved with another rule for the operator, or with none, and this one does not take its arguments.
      builder_.addOpaqueCall(op.name, namedArgs_, outputs_, place, name);
    }
  }

  CallSite site(Object json) const {
    const uint32_t stream = optionalIndex(size_t{1} << std::numeric_limits<StreamId>::digits, json, "stream");
    const uint32_t castCache = optionalIndex(INT32_MAX, json, "cast_cache");
    return {.location = {textAt(modules_, json, "module"), textAt(sources_, json, "source")},
            .isGradEnabled = flag(json, "grad"),
            .cpuAutocast = optionalNamed(parseDType, json, "cpu_autocast"),
            .cudaAutocast = optionalNamed(parseDType, json, "cuda_autocast"),
            .phase = optionalNamed(parsePhase, json, "phase").value_or(Phase::Forward),
            .stream = static_cast<StreamId>(stream == kNoId ? 0 : stream),
            .castCache = castCache == kNoId ? 0 : castCache,
            .defaultDType = optionalNamed(parseDType, json, "default_dtype").value_or(DType::Float32)};
  }

  template <class T>
  static std::optional<T> optionalNamed(std::optional<T> (*parse)(std::string_view), Object json,
                                        std::string_view key) {
    const auto text = optionalField<std::string_view>(json, key);
    return text ? std::optional(named(parse, *text, key)) : std::nullopt;
  }

  static std::string_view textAt(const std::vector<std::string_view>& table, Object json, std::string_view key) {
    const uint32_t index = optionalIndex(table.size(), json, key);
    return index == kNoId ? "" : table[index];
  }

  Block block(Object json) {
    allowOnly(json, {"inputs", "nodes", "outputs"}, "it");
    const std::span<const Arg> outputs = arguments(field<Array>(json, "outputs"));
    return {indices(graph_.values.size(), field<Array>(json, "inputs"), "value"),
            indices(graph_.nodes.size(), field<Array>(json, "nodes"), "node"),
            {outputs.begin(), outputs.end()}};
  }

  Object document_;
  GraphBuilder& builder_;
  const Graph& graph_;
  size_t nodeCount_, blockCount_;
  /// Of all drops and checks, the latest, which can be judged only when the top block is known.
  size_t latestPosition_ = 0;
  std::string latestMarker_;
  llvm::StringMap<SymScalar> names_;
  std::vector<Operator> operators_;
  std::vector<std::string_view> modules_, sources_;

  // Scratch space for one node at a time.
  std::vector<NamedArg> namedArgs_;
  std::vector<Arg> outputs_;
};

}  // namespace

std::shared_ptr<const Graph> readDocument(Object document, const RuleTable& rules) {
  GraphBuilder builder(rules);
  return Reader(document, builder).read();
}

}  // namespace metatrace::saved
