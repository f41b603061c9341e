// An ONNX model into the IR. Constants become inputs of the top block, wherever they stand, and functions are inlined.

#include "onnx/reader.h"

#include "locations.h"
#include "metatrace/tensor/onnx_dtype.h"
#include "onnx/constants.h"
#include "onnx/dimensions.h"
#include "onnx/operators.h"
#include "onnx/ordering.h"
#include "onnx/scopes.h"

#include <fmt/core.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {

struct Scope::Call {
  /// An attribute, and the scope in which it was written.
  using Attribute = std::pair<AttributeMessage, const Scope*>;

  std::vector<Attribute> attributes;
  Location location;
};

namespace {

constexpr int64_t kNewestIrVersion = 14;
constexpr size_t kDeepestCall = 64;
constexpr size_t kMostInlinedNodes = 1'000'000;

class ModelReader {
public:
  ModelReader(const Source& source, const RuleTable& rules, bool sortsNodes)
      : model_(decodeModel(source.bytes)), builder_(rules), graph_(builder_.graph()), blocks_(builder_),
        operators_(builder_), constants_(source, builder_), pages_(source.file), sortsNodes_(sortsNodes) {
    builder_.setHasPureCalls(true);
    for (const Bytes bytes : model_.functions) {
      FunctionMessage function = decodeFunction(bytes);
      if (sortsNodes) function.nodes = inRunningOrder(function.nodes);
      function.operatorSets.insert(function.operatorSets.begin(), model_.operatorSets.begin(),
                                   model_.operatorSets.end());
      functions_[{function.domain, function.name, function.overload}] = function;
    }
  }

  std::shared_ptr<const Graph> read() {
    const GraphMessage top = decodeGraph(model_.graph, pages_);
    if (model_.irVersion > kNewestIrVersion)
      builder_.addWarning(fmt::format("its IR version is {}, and what ONNX has added since {} is passed over",
                                      model_.irVersion, kNewestIrVersion));
    Scope scope{.operatorSets = &model_.operatorSets};
    scope.names.reserve(top.nodes.size() + top.initializers.size() + top.inputs.size());
    const size_t inputCount = top.initializers.size() + top.inputs.size();
    builder_.reserve(top.nodes.size(), top.nodes.size() + inputCount, inputCount);
    addInitializers(top, scope, inputsOfOpenSize(top));
    const std::vector<Bytes> inputs = inputsWithoutDefault(top, scope);
    Dimensions dimensions(builder_, inputs);
    for (const Bytes input : inputs) {
      const ValueId value = blocks_.addInput(scope, nameOfValue(input)).value;
      if (std::optional<Record> record = dimensions.ofInput(input))
        builder_.setRecord(value, builder_.addRecord(std::move(*record)));
      else
        builder_.addWarning(fmt::format("the type of the input {} is not one that is followed", nameOfValue(input)));
    }
    std::vector<Arg> outputs = addBody(top, scope);
    for (const Bytes info : llvm::concat<const Bytes>(top.outputs, top.valueInfos)) addRecord(info, scope, dimensions);
    blocks_.settleNames(scope);
    return builder_.finish(std::move(outputs));
  }

private:
  using Attribute = Scope::Call::Attribute;

  /// They are meant to be given, even if they have a default. Before IR version 4, none could be.
  llvm::DenseSet<llvm::StringRef> inputsOfOpenSize(const GraphMessage& top) const {
    llvm::DenseSet<llvm::StringRef> names;
    for (const Bytes input : top.inputs)
      for (const Bytes dimension : typeOfValue(input).dimensions.value_or(ByteList()))
        if (model_.irVersion >= 4 && decodeDimension(dimension).value < 0) names.insert(nameOfValue(input));
    return names;
  }

  /// Any other input that has an initializer is taken at that, as it is when the caller leaves it out.
  std::vector<Bytes> inputsWithoutDefault(const GraphMessage& top, const Scope& scope) {
    std::vector<Bytes> inputs;
    std::optional<Bytes> shaping;
    for (const Bytes input : top.inputs) {
      const auto found = scope.names.find(nameOfValue(input));
      if (found == scope.names.end()) {
        inputs.push_back(input);
      } else if (const std::span<const Arg> elements = graph_.inputs[found->second.value].elements; !elements.empty()) {
        if (elements[0].kind() != Arg::Kind::Float) shaping = found->first;
      }
    }
    if (shaping && model_.irVersion >= 4)  // Before that, every initializer had to be listed as an input.
      builder_.addWarning(fmt::format("inputs that have a default, such as {}, are taken to keep it", *shaping));
    return inputs;
  }

  void addRecord(Bytes info, const Scope& scope, Dimensions& dimensions) {
    const auto found = scope.names.find(nameOfValue(info));
    if (found == scope.names.end() || graph_.values[found->second.value].record != kNoId) return;
    const Bytes bytes = bytesOfType(info);
    if (const auto known = recordsByType_.find(bytes); known != recordsByType_.end()) {
      builder_.setRecord(found->second.value, known->second);
    } else if (std::optional<Record> record = dimensions.ofResult(decodeType(bytes))) {
      builder_.setRecord(found->second.value, recordsByType_[bytes] = builder_.addRecord(std::move(*record)));
    }
  }

  /// The name starts with `owner`, which is the name of a value or a node, and so tells the module.
  Binding addConstant(const Constant& constant, Bytes name, Bytes owner, Input::Kind kind, bool isMadeUp) {
    const Binding binding = blocks_.addWeight(name, isMadeUp);
    Input input = graph_.inputs.back();
    input.kind = kind;
    input.target = graph_.values[binding.value].name;
    if (const std::string module = moduleInNodeName(owner); !module.empty())
      input.target = builder_.arena().save(fmt::format("{}.{}", module, name.substr(owner.rfind('/') + 1)));
    describeWeight(graph_.inputs.size() - 1, std::move(input), constant);
    return binding;
  }

  void describeWeight(size_t position, Input input, const Constant& constant) {
    builder_.setRecord(input.value,
                       constant.dtype ? builder_.addRecord(contiguousRecord(*constant.dtype, constant.sizes)) : kNoId);
    if (!constant.dtype)
      builder_.addWarning(fmt::format("the data type of {} is not known", graph_.values[input.value].name));
    input.elements = constant.elements;
    builder_.describeInput(position, std::move(input));
  }

  void defineConstant(const Constant& constant, Bytes name, Input::Kind kind, Scope& scope) {
    const bool isMadeUp = !blocks_.isAtTop() || !scope.prefix.empty();
    const std::string whole = scope.prefix + std::string(name);
    blocks_.bind(scope, name, addConstant(constant, whole, whole, kind, isMadeUp));
  }

  /// In a subgraph, the operator always gives an input, which hides its default. So do the `hidden` inputs.
  void addInitializers(const GraphMessage& graph, Scope& scope, const llvm::DenseSet<llvm::StringRef>& hidden = {}) {
    auto add = [&](const Constant& constant, Bytes bytes) {
      const auto earlier = scope.names.find(constant.name);
      if (earlier == scope.names.end() && !hidden.contains(constant.name)) {
        defineConstant(constant, constant.name, Input::Kind::Parameter, scope);
      } else if (earlier != scope.names.end() && earlier->second.depth == 0) {  // The runtime takes the last of a name.
        const auto input =
            llvm::partition_point(graph_.inputs, [&](const Input& each) { return each.value < earlier->second.value; });
        describeWeight(input - graph_.inputs.begin(), *input, constant);
      }
      pages_.pass(bytes);
    };
    for (const Bytes bytes : graph.initializers) add(constants_.dense(bytes), bytes);
    for (const Bytes bytes : graph.sparseInitializers) add(constants_.sparse(bytes), bytes);
  }

  /// Returns its outputs.
  std::vector<Arg> addBody(const GraphMessage& graph, Scope& scope) {
    for (const Bytes bytes : sortsNodes_ ? inRunningOrder(graph.nodes) : graph.nodes) addNode(bytes, scope);
    std::vector<Arg> outputs;
    outputs.reserve(graph.outputs.size());
    for (const Bytes output : graph.outputs) outputs.push_back(blocks_.use(scope.find(nameOfValue(output))));
    return outputs;
  }

  void addSubgraph(Bytes name, Bytes bytes, const Scope& outer, const Scope& user, NamedArgs& args) {
    const GraphMessage graph = decodeGraph(bytes, pages_);
    const BlockId block = blocks_.begin();
    Scope scope{&outer, outer.operatorSets, outer.call, &user == &outer ? nullptr : &user};
    llvm::DenseSet<llvm::StringRef> defaults;
    if (model_.irVersion < 4)
      for (const Bytes tensor : graph.initializers) defaults.insert(nameOfTensor(tensor));
    for (const Bytes input : graph.inputs)
      if (!defaults.contains(nameOfValue(input))) blocks_.addInput(scope, nameOfValue(input));
    addInitializers(graph, scope);
    const std::vector<Arg> captures = blocks_.end(scope, addBody(graph, scope));
    args.push_back({name, Arg::ofGraph(block)});
    args.push_back(
        {builder_.arena().save(std::string(name) + "_captures"), Arg::ofList(builder_.arena().save(captures))});
  }

  /// With references to a call's attributes resolved, and without those that the call leaves out.
  static llvm::SmallVector<Attribute, 2> attributesOf(const NodeMessage& node, const Scope& scope) {
    llvm::SmallVector<Attribute, 2> attributes;
    for (const Bytes bytes : node.attributes) {
      AttributeMessage own = decodeAttribute(bytes);
      if (own.reference.empty()) {
        attributes.emplace_back(std::move(own), &scope);
      } else if (scope.call) {
        const std::vector<Attribute>& given = scope.call->attributes;
        const auto found =
            llvm::find_if(given, [&](const Attribute& each) { return each.first.name == own.reference; });
        if (found != given.end()) attributes.emplace_back(*found).first.name = own.name;
      }
    }
    return attributes;
  }

  void addAttribute(const Attribute& given, const Scope& scope, Bytes owner, NamedArgs& args) {
    const auto& [attribute, home] = given;
    using Type = AttributeMessage::Type;
    const Bytes part = attribute.parts.empty() ? "" : attribute.parts.back();
    Args items;
    switch (attribute.type) {
    case Type::Graph: return addSubgraph(attribute.name, part, *home, scope, args);
    case Type::Float:
      return args.push_back({attribute.name, Arg(SymFloat(attribute.reals.empty() ? 0 : attribute.reals.back()))});
    case Type::Int:
      return args.push_back({attribute.name, Arg(SymInt(attribute.integers.empty() ? 0 : attribute.integers.back()))});
    case Type::String: return args.push_back({attribute.name, Arg(builder_.arena().save(part))});
    case Type::Tensor:
    case Type::SparseTensor: {
      const std::string name = fmt::format("{}/{}", owner, attribute.name);
      return args.push_back({attribute.name, blocks_.use(addConstant(constants_.ofAttribute(attribute), name, owner,
                                                                     Input::Kind::Constant, true))});
    }
    case Type::Floats:
      for (const float value : attribute.reals) items.emplace_back(SymFloat(value));
      break;
    case Type::Ints:
      for (const int64_t value : attribute.integers) items.emplace_back(SymInt(value));
      break;
    case Type::Strings:
      for (const Bytes text : attribute.parts) items.emplace_back(builder_.arena().save(text));
      break;
    case Type::TypeProto:
      if (const TypeMessage type = decodeType(part); dtypeOfOnnxNumber(type.elementType))
        items = {Arg(*dtypeOfOnnxNumber(type.elementType)), Arg(SymBool(type.isSequence))};
      break;
    default: return args.push_back({attribute.name, Arg()});
    }
    args.push_back({attribute.name, Arg::ofList(builder_.arena().save(items))});
  }

  Location locate(const NodeMessage& node, const Scope& scope) {
    Location location = scope.call ? scope.call->location : Location();
    const std::string inName = node.scopes.empty() ? moduleInNodeName(node.name) : std::string();
    if (const Bytes module = node.scopes.empty() ? inName : innermostScope(node.scopes); !module.empty())
      location.module = lastModule_ = module == lastModule_ ? lastModule_ : builder_.arena().save(module);
    if (node.stackTrace.empty()) return location;
    // Traces are long and repeat from layer to layer, so each is looked up by its length and its end.
    auto& [trace, source] = sources_[{node.stackTrace.size(), llvm::StringRef(node.stackTrace).take_back(64)}];
    if (std::exchange(trace, node.stackTrace) != node.stackTrace) source = builder_.arena().save(portableSource(trace));
    location.source = source;
    return location;
  }

  void inlineCall(const NodeMessage& node, const FunctionMessage& function, Scope& caller) {
    if (++callDepth_ > kDeepestCall)
      throw InputError(fmt::format("the function {} calls itself, or calls are nested more than 64 deep", node.type));
    if (node.inputs.size() > function.inputs.size() || node.outputs.size() > function.outputs.size())
      throw InputError(fmt::format("a call of the function {} has too many inputs or outputs", node.type));
    const auto given = attributesOf(node, caller);
    Scope::Call call{{given.begin(), given.end()}, locate(node, caller)};
    Scope scope{nullptr, &function.operatorSets, &call};
    scope.prefix = fmt::format("{}{}/", caller.prefix, node.name.empty() ? node.type : node.name);
    for (const Bytes bytes : function.defaults) call.attributes.emplace_back(decodeAttribute(bytes), &scope);
    for (size_t i = 0; i < function.inputs.size(); ++i)
      scope.bind(function.inputs[i],
                 i < node.inputs.size() && !node.inputs[i].empty() ? caller.find(node.inputs[i]) : Binding());
    for (const Bytes bytes : function.nodes) addNode(bytes, scope);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      const NamedArg result{{}, blocks_.use(scope.find(function.outputs[i]))};
      const Arg output = Arg::ofValue(blocks_.addValue(caller, node.outputs[i]).value);
      builder_.addCall("onnx.Identity.1", {&result, 1}, {&output, 1}, {call.location});
    }
    --callDepth_;
  }

  void addNode(Bytes bytes, Scope& scope) {
    const NodeMessage node = decodeNode(bytes);
    pages_.pass(bytes);
    if (callDepth_ > 0 && ++inlinedNodes_ > kMostInlinedNodes)
      throw InputError("its functions expand to more than 1,000,000 nodes");
    if (!functions_.empty())  // The runtime too prefers its own kernel to a function of that name.
      if (const auto function = functions_.find({node.domain, node.type, node.overload});
          function != functions_.end() && !operators_.hasRule(node, *scope.operatorSets))
        return inlineCall(node, function->second, scope);

    const auto attributes = attributesOf(node, scope);
    if (node.type == "Constant" && node.domain == "onnx") {
      if (attributes.size() != 1 || node.outputs.size() != 1)
        throw InputError("a Constant has one value and one output");
      return defineConstant(constants_.ofAttribute(attributes[0].first), node.outputs[0], Input::Kind::Constant, scope);
    }
    Args inputs, outputs;
    NamedArgs args;
    for (const Bytes name : node.inputs) inputs.push_back(name.empty() ? Arg() : blocks_.use(scope.find(name)));
    for (const Attribute& attribute : attributes)
      addAttribute(attribute, scope, node.outputs.empty() ? node.type : node.outputs[0], args);
    for (const Bytes name : node.outputs)
      outputs.push_back(name.empty() ? Arg() : Arg::ofValue(blocks_.addValue(scope, name).value));
    operators_.addNode(node, *scope.operatorSets, std::move(inputs), args, std::move(outputs), locate(node, scope));
  }

  const ModelMessage model_;
  GraphBuilder builder_;
  const Graph& graph_;
  Blocks blocks_;
  Operators operators_;
  ConstantReader constants_;
  PageBudget pages_;
  bool sortsNodes_;
  std::map<std::array<Bytes, 3>, FunctionMessage> functions_;
  size_t callDepth_ = 0, inlinedNodes_ = 0;
  llvm::DenseMap<llvm::StringRef, uint32_t> recordsByType_;
  std::string_view lastModule_;
  llvm::DenseMap<std::pair<size_t, llvm::StringRef>, std::pair<Bytes, std::string_view>> sources_;
};

}  // namespace

bool startsLikeModel(Bytes bytes) {
  // The keys of `ir_version`, the producer's name and version, `domain`, `graph` and `opset_import`.
  return !bytes.empty() && Bytes("\x08\x12\x1a\x22\x3a\x42").find(bytes[0]) != Bytes::npos;
}

std::shared_ptr<const Graph> readModel(const Source& source, const RuleTable& rules) {
  try {
    try {
      return ModelReader(source, rules, /*sortsNodes=*/false).read();
    } catch (const UndefinedName&) {
      return ModelReader(source, rules, /*sortsNodes=*/true).read();
    }
  } catch (const ShapeError& error) {
    throw InputError(fmt::format("the ONNX model declares a size that cannot be: {}", error.what()));
  }
}

}  // namespace metatrace::onnx
