#pragma once

// An error as data: its kind, and the node and operands that it is about.

#include "metatrace/support/errors.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace metatrace {

/// What identifies a node to the user. It owns its text, so it may outlive the graph.
struct NodeInfo {
  std::string name;
  std::string op;
  /// As in `Location`.
  std::string module;
  std::string source;
};

struct OperandInfo {
  /// The schema's name for the argument, and the name of the value that it was given.
  std::string parameter;
  std::string value;
  /// `float32[batch, 16]`, or a number's formula.
  std::string type;
};

struct Failure {
  enum class Kind : uint8_t {
    /// An operator refuses its operands, or a size overflows.
    Shape,
    /// A guard that the frontend states does not hold.
    Guard,
    /// An input cannot have the sizes that it was given.
    Sizes,
    /// An InputError.
    Input,
    Unsupported,
    /// Any other exception, such as running out of memory.
    System,
  };

  Kind kind;
  /// The whole text, as `what()` gives it.
  std::string message;
  /// Only what is wrong, without the place, the operands and the notes.
  std::string reason;
  /// The node that fails, or that a failing guard comes from.
  std::optional<NodeInfo> node = std::nullopt;
  /// The first few tensors and numbers that a failing node takes.
  std::vector<OperandInfo> operands = {};
};

/// The base of the errors that know more than their message.
class FailureHolder {
public:
  explicit FailureHolder(const Failure& failure) : failure_(std::make_shared<Failure>(failure)) {}
  const Failure& failure() const { return *failure_; }

private:
  /// Shared, since copying an exception must not throw.
  std::shared_ptr<const Failure> failure_;
};

/// What propagation throws where the program would fail. It names its node, so enclosing nodes leave it alone.
class NodeError : public ShapeError, public FailureHolder {
public:
  explicit NodeError(const Failure& failure) : ShapeError(failure.message), FailureHolder(failure) {}
};

/// What propagation throws for a node whose arguments are malformed.
class MalformedNode : public InputError, public FailureHolder {
public:
  explicit MalformedNode(const Failure& failure) : InputError(failure.message), FailureHolder(failure) {}
};

/// The fields of any exception. One that holds none has its kind from its type, and its message as the reason.
Failure failureOf(const std::exception& error);

}  // namespace metatrace
