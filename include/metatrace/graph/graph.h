#pragma once

// The graph IR that every frontend builds. It holds structure only: `propagate` computes the values.

#include "metatrace/ops/rule_table.h"
#include "metatrace/tensor/target.h"

namespace metatrace {

/// Indices into a Graph's `values` and `nodes`. Subgraphs share the numbering of their graph.
using ValueId = uint32_t;
using NodeId = uint32_t;

constexpr BlockId kTopBlock = 0;

/// Where in the user's program a node came from. Either part may be empty.
struct Location {
  /// `layers.0.mlp`.
  std::string_view module = {};
  /// `model.py:88`.
  std::string_view source = {};
};

/// The part of a training step that a call belongs to. A recomputation belongs to the backward pass.
enum class Phase : uint8_t { Forward, Backward, Optimizer };

/// `forward`, `backward` or `optimizer`.
std::string_view name(Phase phase);
std::optional<Phase> parsePhase(std::string_view name);

/// A stream of a device. 0 is its default one.
using StreamId = uint16_t;

struct Node {
  /// Only the top block has drops and checks. They have no operator, name, location or outputs.
  enum class Kind : uint8_t {
    /// Of an operator.
    Call,
    /// The program lets go of the values that are its arguments. None is used afterwards.
    Drop,
    /// A condition that the frontend, rather than a rule, puts on the sizes.
    Check,
  };

  /// `aten.linear.default`.
  std::string_view op;
  /// Its first named result, unless the frontend gave another name.
  std::string_view name;
  Location location;
  /// Without one, the node cannot be inferred.
  const Rule* rule = nullptr;
  /// For a `Region::Kind::Call`, the rule of the operator that it wraps, if that has one.
  const Rule* callee = nullptr;
  /// The rule's. The arguments are then in its order, with defaults filled in.
  const Schema* schema = nullptr;
  std::span<const Arg> args = {};
  /// Without a schema, the arguments' names as strings, some of them empty.
  std::span<const Arg> argNames = {};
  /// With lists flattened: a reference to a value, or None for a result that has no name.
  std::span<const Arg> outputs = {};
  /// The modes of a top-level call. One in a subgraph runs under those of the call that takes it.
  bool isGradEnabled = false;
  /// The lower-precision type, while autocast is on for that device.
  std::optional<DType> cpuAutocast = std::nullopt;
  std::optional<DType> cudaAutocast = std::nullopt;
  /// Calls with one number here share autocast's casts of weights, which live until the last of them. 0 keeps none.
  uint32_t castCache = 0;
  Kind kind = Kind::Call;
  /// A drop or a check has those of the call before it.
  Phase phase = Phase::Forward;
  StreamId stream = 0;
  /// For a check: the call whose rule asked for it when the program was traced, or kNoId.
  NodeId cause = kNoId;
  /// With the modes above: what `torch.get_default_dtype()` gave.
  DType defaultDType = DType::Float32;

  Region::Kind regionKind() const { return rule ? rule->region.kind : Region::Kind::None; }
  bool isRegion() const { return regionKind() != Region::Kind::None; }
  bool isCall() const { return kind == Kind::Call; }
  /// Whether its outputs fit that many results. One None stands for no result.
  bool takes(size_t results) const {
    return outputs.size() == results || (results == 0 && outputs.size() == 1 && outputs[0].isNone());
  }
  /// Of a check.
  SymBool condition() const { return args[0].symBool(); }
  Origin origin() const { return {cause, std::string(args[1].string())}; }
  /// Of a call.
  std::string_view argName(size_t position) const {
    return schema ? schema->parameters()[position].name : argNames[position].string();
  }
};

/// The top-level graph, or a subgraph that a node takes as an argument.
struct Block {
  std::vector<ValueId> inputs;
  /// In the order in which they run, with drops and checks.
  std::vector<NodeId> nodes;
  /// References to values, or literals.
  std::vector<Arg> outputs;
  /// Those of `nodes` that call an operator.
  std::vector<NodeId> calls = {};
};

struct TensorRecord {
  TensorMeta meta;
  Device device;
};

/// An ONNX value that is no plain tensor of known sizes: a sequence, an optional, or a tensor whose shape is left open.
struct TypeRecord {
  DType dtype;
  /// Of each item, with `Container::kVaries` for one that is left open. Absent if the rank is too.
  std::optional<Dims> sizes = std::nullopt;
  bool isSequence = false;
  bool isOptional = false;
};

/// What a frontend states about a value, in the symbols of `Graph::env`.
using Record = std::variant<TensorRecord, SymScalar, TypeRecord>;

struct Input {
  enum class Kind : uint8_t { User, Parameter, Buffer, Constant, Gradient, OptimizerState };

  ValueId value = kNoId;
  Kind kind = Kind::User;
  /// A weight's path in its module: `layers.0.mlp.weight`.
  std::string_view target = {};
  /// Inputs with the same number share a storage, as tied weights do. kNoId shares with none.
  uint32_t storage = kNoId;
  /// The storage's size, where the frontend knows that it goes beyond the last element.
  int64_t storageBytes = 0;
  /// Numbers in row-major order, for a small tensor whose elements are part of the program. Otherwise empty.
  std::span<const Arg> elements = {};
  /// It is contiguous, fills a storage of its own, and has several elements in a byte if they are narrower.
  bool isPacked = false;
  /// False for a buffer that its module leaves out of its saved state.
  bool isPersistent = true;
  /// A tied weight's other paths, where the frontend makes one input of them all.
  std::vector<std::string> otherTargets = {};
};

struct Value {
  std::string_view name;
  /// An index into `Graph::records`, or kNoId. Only an input's record is trusted. That of another value stands in
  /// where it cannot be inferred, and shows the default dtype of an export.
  uint32_t record = kNoId;
  /// Set where the frontend knows that a node made a gradient, or something of an optimizer's.
  std::optional<Input::Kind> mark = std::nullopt;
  /// The call that makes it, or kNoId for an input of its block.
  NodeId definition = kNoId;
  /// The one block that defines and uses it.
  BlockId block = kNoId;
};

/// A place where a value is read. A drop is none.
struct Use {
  /// kNoId where its block returns it.
  NodeId node;
  /// The argument that is or holds it, or its place among the block's outputs.
  uint32_t position;
};

/// `user`, `parameter`, `buffer`, `constant`, `gradient` or `optimizer_state`.
std::string_view name(Input::Kind kind);
std::optional<Input::Kind> parseInputKind(std::string_view name);

/// What an output of the graph is for.
struct OutputRole {
  /// `user_output`, `buffer_mutation`, `user_input_mutation`, `gradient_to_parameter`, ...
  std::string_view kind;
  /// The weight or input that it updates, or is the gradient of.
  std::string_view target;
};

/// Says which inferred size an unbacked symbol of `Graph::env` stands for.
struct DataBinding {
  SymInt symbol;
  ValueId value;
  /// A dimension of the value, or -1 if the value is itself the integer.
  int64_t dim;
};

/// Fixes or names the sizes of one user input. Inputs that share its symbols follow.
struct InputSizes {
  /// A size, a name, or nothing to leave it as it is.
  using Size = std::variant<std::monostate, int64_t, std::string>;

  std::string input;
  /// One for each dimension, or a single one for an integer input.
  std::vector<Size> sizes;
};

/// What a frontend relied on when it picked the graph's operators, and what therefore cannot change.
struct PickedFor {
  /// The GPU's compute capability.
  bool gpu = false;
  /// The release of PyTorch and its attention settings, by which it recorded a kernel in place of attention.
  bool attention = false;
  /// The release of PyTorch, which picked the steps of composite operators and of gradients.
  bool steps = false;

  bool operator==(const PickedFor&) const = default;
};

/// What a frontend says of a program that its nodes and guards do not show.
struct Remark {
  enum class Kind : uint8_t {
    /// The program went the way of the example's integer or boolean data.
    DataGuard,
    /// Something about data that was taken on trust, such as that no float is NaN.
    Assumption,
    /// A real run has other temporaries here, so the peak is not known.
    Inexact,
    /// A real run does less than the graph here, so the peak and the FLOPs are upper bounds.
    Overcount,
  };

  Kind kind;
  /// `model.py:88: the floats that are tested here are finite`.
  std::string text;

  bool operator==(const Remark&) const = default;
};

/// `data_guard`, `assumption`, `inexact` or `overcount`.
std::string_view name(Remark::Kind kind);
std::optional<Remark::Kind> parseRemarkKind(std::string_view name);

/// How long the gradients that a training step leaves would live in the next one.
enum class OldGradients : uint8_t { None, UntilBackward, Kept };

/// `none`, `until_backward` or `kept`.
std::string_view name(OldGradients old);
std::optional<OldGradients> parseOldGradients(std::string_view name);

namespace detail {

struct UseIndex {
  UseIndex();

  struct State;
  std::shared_ptr<State> state;
};

}  // namespace detail

/// A tensor program, as a GraphBuilder makes it. Once built it is only read, so threads may propagate one graph at
/// different sizes. The rule table that it was built with must outlive it.
struct Graph {
  /// Declares the symbols that records, checks and literal arguments use.
  ShapeEnv env;
  std::vector<Value> values;
  /// The calls of every block, and then the drops and checks. Only a block gives their order.
  std::vector<Node> nodes;
  std::vector<Block> blocks;
  /// Those of the top block, in order.
  std::vector<Input> inputs;
  /// One for each output of the top block. Empty if the frontend does not say.
  std::vector<OutputRole> outputRoles;
  std::vector<Record> records;
  /// The conditions under which the traced program picks the operators that were recorded. Outside them it may pick
  /// others, which give the same sizes but other strides, sharing and temporaries.
  std::vector<Guard> layoutChoices;
  /// In order of value.
  std::vector<DataBinding> dataBindings;
  /// What the frontend could not honour, a sentence each.
  std::vector<std::string> warnings;
  /// What `propagate` takes when it is given no sizes: those that were fixed or named when the graph was saved.
  std::vector<InputSizes> defaultSizes;
  /// Whether drops were recorded. A value that has none then lives to the end.
  bool hasLifetimes = false;
  /// What its rules follow. `withTarget` gives the graph for another.
  Target target;
  PickedFor pickedFor;
  /// False for a file that records every offset as 0, as those from before PyTorch 2.9 do.
  bool hasRecordedOffsets = true;
  ArgArena arena;
  size_t callCount = 0;
  detail::UseIndex useIndex;
  /// No call writes to an operand, not even one without a rule. It is so in ONNX.
  bool hasPureCalls = false;
  std::vector<Remark> remarks;
  OldGradients oldGradients = OldGradients::None;

  const Block& top() const { return blocks[kTopBlock]; }
  /// Those of every block.
  std::span<const Node> calls() const { return std::span(nodes).first(callCount); }
  /// In the order in which they run. Only for a finished graph.
  std::span<const Use> usesOf(ValueId value) const;
  /// Null if the frontend stated nothing.
  const Record* recordOf(ValueId value) const {
    return values[value].record == kNoId ? nullptr : &records[values[value].record];
  }
  /// A value of the top block.
  std::optional<ValueId> findValue(std::string_view name) const;
  /// The text of each remark of that kind.
  std::vector<std::string> remarksOf(Remark::Kind kind) const;
  /// The name of a node with these outputs, unless its frontend gives another.
  std::string_view usualName(std::span<const Arg> outputs) const;
};

/// Visits the values that the arguments refer to, in order and with repeats.
template <class Visit>
void forEachValue(std::span<const Arg> args, const Visit& visit) {
  for (const Arg& arg : args) {
    if (arg.kind() == Arg::Kind::Value) visit(arg.value());
    if (arg.isList()) forEachValue(arg.list(), visit);
  }
}

/// By value: how many top-level calls have run when it is dropped, or kNoId if it never is.
std::vector<uint32_t> callsBeforeDrops(const Graph& graph);

/// Whether `module` is `path` or lies inside it. Leading parts may be left out: `layers.0` holds `model.layers.0.mlp`.
bool isInModule(std::string_view module, std::string_view path);

}  // namespace metatrace
