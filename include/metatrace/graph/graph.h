#pragma once

// The graph IR that every frontend builds. It holds structure only: `propagate` computes the values.

#include "metatrace/ops/rule_table.h"

namespace metatrace {

struct ControlOperator;

/// Indices into a Graph's `values`, `nodes` and `blocks`. Subgraphs share the numbering of their graph.
using ValueId = uint32_t;
using NodeId = uint32_t;
using BlockId = uint32_t;

constexpr uint32_t kNoId = UINT32_MAX;
constexpr BlockId kTopBlock = 0;

/// Where in the user's program a node came from. Either part may be empty.
struct Location {
  /// `layers.0.mlp`.
  std::string_view module = {};
  /// `model.py:88`.
  std::string_view source = {};
};

struct Node {
  /// `aten.linear.default`.
  std::string_view op;
  /// Its first named result, unless the frontend gave another name.
  std::string_view name;
  Location location;
  /// At most one of these two is set. With neither, the node cannot be inferred.
  const Rule* rule = nullptr;
  const ControlOperator* control = nullptr;
  /// The schema of whichever is set. The arguments are then in its order, with defaults filled in.
  const Schema* schema = nullptr;
  std::span<const Arg> args = {};
  /// Without a schema, the arguments' names as strings, some of them empty.
  std::span<const Arg> argNames = {};
  /// With lists flattened: a reference to a value, or None for a result that has no name.
  std::span<const Arg> outputs = {};
  /// A top-level node runs as under `torch.no_grad()` unless this is set.
  bool isGradEnabled = false;

  std::string_view argName(size_t position) const {
    return schema ? schema->parameters()[position].name : argNames[position].string();
  }
};

/// The top-level graph, or a subgraph that a node takes as an argument.
struct Block {
  std::vector<ValueId> inputs;
  std::vector<NodeId> nodes;
  /// References to values, or literals.
  std::vector<Arg> outputs;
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

  ValueId value;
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
  /// where it cannot be inferred.
  uint32_t record = kNoId;
  /// With `Graph::hasLifetimes`: how many top-level nodes had run when the program dropped it. kNoId if it never did.
  uint32_t droppedAt = kNoId;
  /// Set where the frontend knows that a node made a gradient, or something of an optimizer's.
  std::optional<Input::Kind> mark = std::nullopt;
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

/// A condition that the frontend, rather than a rule, puts on the sizes.
struct Precondition {
  SymBool condition;
  Origin origin;
  /// How many top-level nodes run before it is checked.
  size_t position = 0;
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

/// A tensor program. Once built it is only read, so threads may propagate one graph at different sizes.
/// The rule table that it was built with must outlive it.
struct Graph {
  /// Declares the symbols that records, preconditions and literal arguments use.
  ShapeEnv env;
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<Block> blocks;
  /// Those of the top block, in order.
  std::vector<Input> inputs;
  /// One for each output of the top block. Empty if the frontend does not say.
  std::vector<OutputRole> outputRoles;
  std::vector<Record> records;
  /// In order of position.
  std::vector<Precondition> preconditions;
  /// The conditions under which the traced program picks the operators that were recorded. Outside them it may pick
  /// others, which give the same sizes but other strides, sharing and temporaries.
  std::vector<Guard> layoutChoices;
  /// In order of value.
  std::vector<DataBinding> dataBindings;
  /// What the frontend could not honour, a sentence each.
  std::vector<std::string> warnings;
  /// What `propagate` takes when it is given no sizes: those that were fixed or named when the graph was saved.
  std::vector<InputSizes> defaultSizes;
  /// Whether `Value::droppedAt` was recorded.
  bool hasLifetimes = false;
  /// It was exported by a release that records every offset as 0, and whose CPU attention has no kernel for grouped
  /// heads.
  bool isBeforePyTorch29 = false;
  ArgArena arena;

  const Block& top() const { return blocks[kTopBlock]; }
  /// Null if the frontend stated nothing.
  const Record* recordOf(ValueId value) const {
    return values[value].record == kNoId ? nullptr : &records[values[value].record];
  }
  /// A value of the top block.
  std::optional<ValueId> findValue(std::string_view name) const;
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

/// Whether `module` is `path` or lies inside it. Leading parts may be left out: `layers.0` holds `model.layers.0.mlp`.
bool isInModule(std::string_view module, std::string_view path);

}  // namespace metatrace
